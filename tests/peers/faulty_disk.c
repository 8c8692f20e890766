// Preloaded into a run. While the file that DISK_FAULT names exists, writes to a recording fail as on a full disk if
// it is empty, and wait if it is not.
#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

ssize_t write(int descriptor, const void *bytes, size_t count) {
    char link[64], target[4096] = "";
    struct stat fault;
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    if (readlink(link, target, sizeof target - 1) > 0 && strstr(target, ".mcap")) {
        while (stat(getenv("DISK_FAULT"), &fault) == 0) {
            if (fault.st_size == 0) {
                errno = ENOSPC;
                return -1;
            }
            usleep(10000);
        }
    }
    return syscall(SYS_write, descriptor, bytes, count);
}
