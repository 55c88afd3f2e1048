/* Stands in front of the C library's calls that take a path, so that the device has its files in
 * /sys and /dev. `src/sysfs` decides where a path leads; most are not even asked about.
 *
 * This is C because `open` is variadic. The calls are declared here, and with plain pointers, since
 * the headers rename some and promise the compiler that no path is null. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <glob.h>
#include <linux/fcntl.h>
#include <stdarg.h>
#include <string.h>

char *iwarp_redirect(int folder, const char *path);
void iwarp_bind_failed(const void *address);
void free(void *);

/* The definition behind ours. It is looked up at load time, since a signal handler must not, and at
 * the first call if another library's constructor makes that sooner. */
#define NEXT(name, version)                                                                \
    static void *next_##name(void)                                                         \
    {                                                                                      \
        static void *_Atomic found;                                                        \
        if (!found)                                                                        \
            found = look_up(#name, version);                                               \
        return found;                                                                      \
    }                                                                                      \
    __attribute__((constructor)) static void prepare_##name(void) { next_##name(); }

/* `dlsym` finds the oldest realpath and nftw before glibc 2.36, and no __xstat from 2.33 on. */
#if defined __x86_64__
#define SINCE(version) "GLIBC_" version
#else
#define SINCE(version) "GLIBC_2.17"
#endif

static void *look_up(const char *name, const char *version)
{
    return (version ? dlvsym(RTLD_NEXT, name, version) : NULL) ?: dlsym(RTLD_NEXT, name);
}

/* Whether the process may have one of our folders open, or be in it, so that ".." can lead out. */
static _Atomic int may_be_inside;

/* Changes `*path` if it is one of ours, and then returns what to release. */
static char *redirect(int folder, const char **path)
{
    if (!*path || !(strstr(*path, "infiniband") || (may_be_inside && **path != '/' && strstr(*path, ".."))))
        return NULL;
    int before = errno;
    char *target = iwarp_redirect(folder, *path);
    errno = before;
    if (target)
        *path = target, may_be_inside = 1;
    return target;
}

static void release(char *target)
{
    if (target) {
        int before = errno;
        free(target);
        errno = before;
    }
}

/* Takes the real folder, iwarp-sysfs-USER-HASH, out of a path that the program is about to see. */
static char *disguise(char *path)
{
    char *rest = path ? strstr(path, "/iwarp-sysfs-") : NULL;
    if (!rest)
        return path;
    rest += strlen("/iwarp-sysfs-");
    rest += strspn(rest, "0123456789");
    if (*rest != '-' || strspn(rest + 1, "0123456789abcdef") != 16 || rest[17] != '/')
        return path;
    return memmove(path, rest + 17, strlen(rest + 17) + 1);
}

#define AS_IT_IS(result) result
#define DEFINE(type, name, version, folder, finish, parameters, arguments)                 \
    NEXT(name, version)                                                                    \
    type name parameters                                                                   \
    {                                                                                      \
        char *target = redirect(folder, &path);                                            \
        type result = ((type(*) parameters)next_##name())arguments;                        \
        release(target);                                                                   \
        return finish(result);                                                             \
    }
#define PLAIN(type, name, ...) DEFINE(type, name, NULL, AT_FDCWD, AS_IT_IS, __VA_ARGS__)
#define AT(type, name, ...) DEFINE(type, name, NULL, at, AS_IT_IS, __VA_ARGS__)

#define OPEN(name, folder, parameters, arguments)                                          \
    NEXT(name, NULL)                                                                       \
    int name parameters                                                                    \
    {                                                                                      \
        va_list rest;                                                                      \
        va_start(rest, flags);                                                             \
        int mode = flags & (O_CREAT | __O_TMPFILE) ? va_arg(rest, int) : 0;                \
        va_end(rest);                                                                      \
        char *target = redirect(folder, &path);                                            \
        int result = ((int(*) parameters)next_##name())arguments;                          \
        release(target);                                                                   \
        return result;                                                                     \
    }

/* The calls that have a second name for large files. */
#define WITH_SUFFIX(S)                                                                                     \
    OPEN(open##S, AT_FDCWD, (const char *path, int flags, ...), (path, flags, mode))                       \
    OPEN(openat##S, at, (int at, const char *path, int flags, ...), (at, path, flags, mode))               \
    PLAIN(int, __open##S##_2, (const char *path, int flags), (path, flags))                                \
    AT(int, __openat##S##_2, (int at, const char *path, int flags), (at, path, flags))                     \
    PLAIN(void *, fopen##S, (const char *path, const char *mode), (path, mode))                            \
    PLAIN(void *, freopen##S, (const char *path, const char *mode, void *file), (path, mode, file))        \
    PLAIN(int, stat##S, (const char *path, void *out), (path, out))                                        \
    PLAIN(int, lstat##S, (const char *path, void *out), (path, out))                                       \
    PLAIN(int, statfs##S, (const char *path, void *out), (path, out))                                      \
    PLAIN(int, statvfs##S, (const char *path, void *out), (path, out))                                     \
    DEFINE(int, nftw##S, SINCE("2.3.3"), AT_FDCWD, AS_IT_IS,                                               \
           (const char *path, void *visit, int limit, int flags), (path, visit, limit, flags))             \
    AT(int, scandirat##S, (int at, const char *path, void *out, void *filter, void *order),                \
       (at, path, out, filter, order))                                                                     \
    AT(int, fstatat##S, (int at, const char *path, void *out, int flags), (at, path, out, flags))          \
    DEFINE(int, __xstat##S, SINCE("2.2.5"), AT_FDCWD, AS_IT_IS,                                            \
           (int abi, const char *path, void *out), (abi, path, out))                                       \
    DEFINE(int, __lxstat##S, SINCE("2.2.5"), AT_FDCWD, AS_IT_IS,                                           \
           (int abi, const char *path, void *out), (abi, path, out))                                       \
    DEFINE(int, __fxstatat##S, SINCE("2.4"), at, AS_IT_IS,                                                 \
           (int abi, int at, const char *path, void *out, int flags), (abi, at, path, out, flags))         \
    PLAIN(int, scandir##S, (const char *path, void *out, void *filter, void *order),                       \
          (path, out, filter, order))
WITH_SUFFIX()
WITH_SUFFIX(64)

AT(int, statx, (int at, const char *path, int flags, unsigned mask, void *out), (at, path, flags, mask, out))
PLAIN(int, access, (const char *path, int mode), (path, mode))
PLAIN(int, eaccess, (const char *path, int mode), (path, mode))
PLAIN(int, euidaccess, (const char *path, int mode), (path, mode))
AT(int, faccessat, (int at, const char *path, int mode, int flags), (at, path, mode, flags))
PLAIN(void *, opendir, (const char *path), (path))
PLAIN(int, chdir, (const char *path), (path))
PLAIN(long, readlink, (const char *path, char *out, size_t room), (path, out, room))
PLAIN(long, __readlink_chk, (const char *path, char *out, size_t room, size_t size), (path, out, room, size))
AT(long, readlinkat, (int at, const char *path, char *out, size_t room), (at, path, out, room))
PLAIN(long, getxattr, (const char *path, const char *name, void *out, size_t room), (path, name, out, room))
PLAIN(long, lgetxattr, (const char *path, const char *name, void *out, size_t room), (path, name, out, room))
PLAIN(long, listxattr, (const char *path, char *out, size_t room), (path, out, room))
PLAIN(long, llistxattr, (const char *path, char *out, size_t room), (path, out, room))
DEFINE(char *, realpath, SINCE("2.3"), AT_FDCWD, disguise, (const char *path, char *out), (path, out))
DEFINE(char *, __realpath_chk, NULL, AT_FDCWD, disguise, (const char *path, char *out, size_t room),
       (path, out, room))
DEFINE(char *, canonicalize_file_name, NULL, AT_FDCWD, disguise, (const char *path), (path))

NEXT(getcwd, NULL)
char *getcwd(char *out, size_t room)
{
    return disguise(((char *(*)(char *, size_t))next_getcwd())(out, room));
}

NEXT(__getcwd_chk, NULL)
char *__getcwd_chk(char *out, size_t room, size_t size)
{
    return disguise(((char *(*)(char *, size_t, size_t))next___getcwd_chk())(out, room, size));
}

NEXT(get_current_dir_name, NULL)
char *get_current_dir_name(void)
{
    return disguise(((char *(*)(void))next_get_current_dir_name())());
}

__attribute__((constructor)) static void look_around(void)
{
    char here[512];
    int before = errno;
    may_be_inside |= getcwd(here, sizeof here) && strstr(here, "/infiniband");
    errno = before;
}

/* glob would read folders by calls within the C library, unless it is given others. */
void *readdir(void *);
void closedir(void *);
#define GLOB(name, list)                                                                   \
    NEXT(name, NULL)                                                                       \
    int name(const char *pattern, int flags, int (*on_error)(const char *, int), list *out) \
    {                                                                                      \
        if (strstr(pattern, "infiniband") && !(flags & GLOB_ALTDIRFUNC)) {                 \
            out->gl_opendir = opendir, out->gl_readdir = (void *)readdir, out->gl_closedir = closedir; \
            out->gl_stat = (void *)stat, out->gl_lstat = (void *)lstat;                    \
            flags |= GLOB_ALTDIRFUNC;                                                      \
        }                                                                                  \
        return ((__typeof__(name) *)next_##name())(pattern, flags, on_error, out);         \
    }
GLOB(glob, glob_t)
GLOB(glob64, glob64_t)

/* The program may be asking for a TCP port that its rdma_cm has taken. */
NEXT(bind, NULL)
int bind(int socket, const void *address, unsigned length)
{
    int result = ((int (*)(int, const void *, unsigned))next_bind())(socket, address, length);
    if (result < 0 && errno == EADDRINUSE) {
        iwarp_bind_failed(address);
        errno = EADDRINUSE;
    }
    return result;
}
