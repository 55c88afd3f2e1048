/* The device's files in /sys and /dev, by each way that the C library has to a path. */
#include "fixture.h"

#include <glob.h>
#include <limits.h>
#include <sys/file.h>
#include <sys/stat.h>

#define CLASS "/sys/class/infiniband"
#define PORT CLASS "/iwarp0/ports/1"

static char *line_of(const char *path)
{
    static char line[256];
    FILE *file = fopen(path, "r");
    if (!file || !fgets(line, sizeof line, file))
        FAIL("cannot read %s: %m", path);
    fclose(file);
    return strtok(line, "\n");
}

static void prints(const char *command, const char *expected)
{
    char text[512] = "";
    FILE *output = popen(command, "r");
    fread(text, 1, sizeof text - 1, output);
    if (pclose(output) != 0 || strcmp(text, expected) != 0)
        FAIL("'%s' fails or prints '%s'", command, text);
}

TEST(the_paths_in_the_device_lead_somewhere)
{
    struct ibv_device *device = open_device()->device;
    char path[PATH_MAX], text[64];
    struct stat found;
    CHECK(!stat(device->ibdev_path, &found) && S_ISDIR(found.st_mode));
    OK(strcmp(realpath(device->ibdev_path, path), device->ibdev_path));
    int folder = open(device->dev_path, O_RDONLY | O_DIRECTORY);
    EQUAL(read(openat(folder, "ibdev", O_RDONLY), text, sizeof text), strlen("iwarp0\n"));
    const char *nodes[] = {device->name, device->dev_name, "rdma_cm"};
    for (size_t i = 0; i < COUNT(nodes); i++) {
        sprintf(path, "/dev/infiniband/%s", nodes[i]);
        CHECK(!lstat(path, &found) && S_ISCHR(found.st_mode) && !access(path, R_OK | W_OK));
    }
}

TEST(paths_may_be_relative_or_roundabout)
{
    OK(strcmp(line_of("//sys/./class/infiniband/iwarp0/ports/../node_type"), "4: RNIC"));
    OK(faccessat(open("/sys", O_RDONLY), "class/infiniband/iwarp0", R_OK, 0));
    OK(access(CLASS "/../net", R_OK));
    OK(chdir(PORT));
    OK(strcmp(getcwd(NULL, 0), PORT) | strcmp(line_of("link_layer"), "Ethernet"));
    prints("cat ../../../../net/lo/ifindex ../../device/net/lo/ifindex", "1\n1\n");
    OK(chdir("/dev/infiniband") || chdir("..") || access("zero", R_OK));
    glob_t found;
    OK(glob(CLASS "/*/ports/*/state", 0, NULL, &found));
    CHECK(found.gl_pathc == 1 && !strcmp(found.gl_pathv[0], PORT "/state"));
}

TEST(other_paths_are_untouched)
{
    FAILS(access(CLASS "/mlx5_0", F_OK), -1, ENOENT);
    FAILS(access(CLASS "_mad", F_OK), -1, ENOENT);
    FAILS(access(PORT "/none", F_OK), -1, ENOENT);
    char folder[] = "/tmp/infiniband-XXXXXX";
    struct stat found;
    OK(chdir(mkdtemp(folder)));
    umask(0);
    OK(fstat(open("infiniband", O_CREAT | O_WRONLY, 0642), &found));
    EQUAL(found.st_mode & 0777, 0642);
    OK(strcmp(getcwd(NULL, 0), folder) | unlink("infiniband") | rmdir(folder));
}

TEST(the_shell_and_python_see_it)
{
    prints("ls " CLASS " /dev/infiniband | xargs", "/dev/infiniband: iwarp0 rdma_cm uverbs0 " CLASS ": iwarp0\n");
    prints("ls -lR " CLASS " /dev/infiniband 2>&1 >/dev/null", "");
    prints("bash -c 'cd /sys/class && cd infiniband/iwarp0 && pwd -P && cat ports/*/state'",
           CLASS "/iwarp0\n4: ACTIVE\n");
    prints("/usr/bin/python3 -c \"from pathlib import Path; "
           "print(*(it.resolve() for it in Path('" CLASS "').iterdir()))\"", CLASS "/iwarp0\n");
}

TEST(it_agrees_with_verbs_under_any_name)
{
    OK(setenv("IWARP_DEVICE_NAME", "mlx5_0", 1) | setenv("IWARP_MIMIC", "RoCE", 1));
    struct ibv_context *context = open_device();
    OK(strcmp(ibv_get_device_name(context->device), "mlx5_0"));
    FAILS(access(PORT, F_OK), -1, ENOENT);
    OK(chdir(CLASS "/mlx5_0/ports/1"));
    union ibv_gid asked, shown;
    OK(ibv_query_gid(context, 1, 3, &asked));
    CHECK(inet_pton(AF_INET6, line_of("gids/3"), &shown) && !memcmp(&asked, &shown, sizeof asked));
    OK(strcmp(line_of("gid_attrs/types/3"), "RoCE v2"));
    OK(strcmp(line_of("gid_attrs/ndevs/3"), "lo"));
}

TEST(it_can_be_turned_off)
{
    prints("$IWARP_INTEROP_BINARY run --sysfs off sh -c 'echo $LD_PRELOAD | grep -c sysfs; test ! -e " PORT "'",
           "0\n");
}

TEST(counters_add_up_over_processes)
{
    /* A name of its own gives it counters of its own. */
    char name[32], folder[128], command[256];
    sprintf(name, "counted%d", getpid());
    sprintf(folder, CLASS "/%s/ports/1/counters", name);
    OK(setenv("IWARP_DEVICE_NAME", name, 1));
    struct pair p = connected();
    for (int i = 0; i < 3; i++) {
        post_receive(&p.server, BUFFER);
        post_send(&p.client, 1000, 0);
        completion(p.client.q.cq);
        completion(p.server.q.cq);
    }
    /* A process that is stopped while it has the lock holds up nobody. */
    sprintf(command, "%s/..", folder);
    int lock = open(command, O_RDONLY);
    OK(flock(lock, LOCK_EX));
    post_receive(&p.server, BUFFER);
    post_send(&p.client, 0, 0);
    completion(p.server.q.cq);
    sprintf(command, "%s/port_rcv_data", folder);
    line_of(command);
    OK(close(lock));
    OK(strcmp(line_of(command), "750"));
    sprintf(command, "./sysfs one_message_of_ten_bytes && cd %s && cat port_xmit_packets port_xmit_data", folder);
    prints(command, "5\n752\n");
}

TEST(one_message_of_ten_bytes)
{
    struct pair p = connected();
    exchange(&p.client, &p.server);
}
