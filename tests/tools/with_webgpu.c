/* with_webgpu PROGRAM...: runs the program if there is a WebGPU device. Otherwise it tells CTest to
 * count a skip, or a failure when KILN_REQUIRE_WEBGPU is set. */
#include <kiln/device.h>

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define EXIT_SKIPPED 77

int main(int count, char **arguments) {
    if (count < 2) return 2;
    kn_device device;
    if (kn_device_find("webgpu", &device) != KN_OK) {
        const bool required = getenv("KILN_REQUIRE_WEBGPU") != NULL;
        printf("%s: %s\n", required ? "WebGPU is required" : "Skipped", kn_error_message());
        return required ? EXIT_FAILURE : EXIT_SKIPPED;
    }
    execv(arguments[1], arguments + 1);
    perror(arguments[1]);
    return EXIT_FAILURE;
}
