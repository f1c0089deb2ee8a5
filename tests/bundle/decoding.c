/* decoding FILE...: decodes each picture to FILE.ppm in a process of its own, and prints its
 * status. */
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "pictures/picture.h"

int main(int argc, char **argv) {
    for (int i = 1, status; i < argc; i++) {
        if (!fork()) {
            char *name;
            picture decoded = read_picture(argv[i]);
            if (asprintf(&name, "%s.ppm", argv[i]) > 0) save_picture(name, &decoded);
            _exit(PASSED);
        }
        wait(&status);
        dprintf(STDOUT_FILENO, "%d\n", WIFEXITED(status) ? WEXITSTATUS(status) : -1);
    }
    return 0;
}
