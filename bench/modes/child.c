/* Starts child processes and waits for them. */
#include "child.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

pid_t start_child(int (*work)(void *user), void *user) {
    fflush(stdout);
    const pid_t child = fork();
    if (child == 0) exit(work(user));
    if (child < 0) perror("kiln-bench: cannot start a process");
    return child;
}

bool child_succeeded(pid_t child) {
    int status;
    if (child < 0 || waitpid(child, &status, 0) != child) return false;
    if (WIFSIGNALED(status))
        fprintf(stderr, "kiln-bench: a child got signal %d\n", WTERMSIG(status));
    return WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SUCCESS;
}
