/* Preloaded into a host, this makes its disk fail. The file that DISK_FILE names says how: with
 * "full" there is no room, and with "fsync" every sync fails. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool is(const char *fault) {
    char order[32] = {0};
    const char *path = getenv("DISK_FILE");
    int file = path ? open(path, O_RDONLY) : -1;
    if (file < 0 || read(file, order, sizeof order - 1) < 0) abort();
    close(file);
    return strcmp(order, fault) == 0;
}

static int fail(int error) {
    errno = error;
    return -1;
}

int fdatasync(int file) {
    return is("fsync") ? fail(EIO) : syscall(SYS_fdatasync, file);
}

ssize_t pwrite64(int file, const void *bytes, size_t len, off64_t offset) {
    return is("full") ? fail(ENOSPC) : syscall(SYS_pwrite64, file, bytes, len, offset);
}

int fstatvfs(int file, struct statvfs *stats) {
    int (*real)(int, struct statvfs *) = dlsym(RTLD_NEXT, "fstatvfs");
    int result = real(file, stats);
    if (is("full")) stats->f_bavail = 0;
    return result;
}
