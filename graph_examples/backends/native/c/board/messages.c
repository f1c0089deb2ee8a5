#include "messages.h"

#include <errno.h>
#include <unistd.h>

bool read_exactly(int descriptor, void *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t count = read(descriptor, (char *)bytes + done, size - done);
        if (count > 0) done += count;
        else if (!count || errno != EINTR) return false;
    }
    return true;
}

bool write_exactly(int descriptor, const void *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t count = write(descriptor, (const char *)bytes + done, size - done);
        if (count > 0) done += count;
        else if (!count || errno != EINTR) return false;
    }
    return true;
}
