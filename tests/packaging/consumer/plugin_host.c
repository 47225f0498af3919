/* plugin_host PLUGIN: threads load it, use it and close it, and only then end. */
#include <dlfcn.h>
#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void *use_and_close(void *path) {
    void *plugin = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!plugin) return NULL;
    void *address = dlsym(plugin, "plugin_works");
    int (*works)(void);
    memcpy((void *)&works, (const void *)&address, sizeof address);
    return works && works() && dlclose(plugin) == 0 ? path : NULL;
}

int main(int count, char **arguments) {
    if (count != 2) return 2;
    for (int round = 0; round < 3; round++) {
        pthread_t thread;
        void *result = NULL;
        if (pthread_create(&thread, NULL, use_and_close, arguments[1]) != 0) return 1;
        pthread_join(thread, &result);
        if (!result) return 1;
    }
    /* These run the handlers that Kiln has left for a fork and for the exit. */
    const pid_t child = fork();
    if (child == 0) _exit(0);
    int status = -1;
    waitpid(child, &status, 0);
    return status != 0;
}
