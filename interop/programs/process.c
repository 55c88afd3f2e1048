/* The library as a guest in a process: threads, signals, descriptors and fork. */
#include "fixture.h"

#include <sys/wait.h>

static void expect_success(pid_t child)
{
    int status;
    CHECK(child > 0);
    EQUAL(waitpid(child, &status, 0), child);
    OK(status);
}

TEST(no_thread_before_it_is_needed)
{
    make_queues(open_device());
    aimed_at(address("127.0.0.1", htons(7)));
    EQUAL(entries("/proc/self/task"), 1);
}

/* If another thread could take one of these, it would end the process. */
TEST(its_threads_take_no_signals)
{
    sigset_t before, after, one;
    OK(sigemptyset(&before) || pthread_sigmask(SIG_SETMASK, &before, NULL));
    struct pair p = connected();
    CHECK(entries("/proc/self/task") > 1);
    OK(sigemptyset(&after) || pthread_sigmask(SIG_SETMASK, NULL, &after));
    CHECK(sigisemptyset(&after));

    int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGALRM, SIGUSR1, SIGPIPE, SIGRTMIN, SIGRTMAX};
    for (size_t i = 0; i < COUNT(numbers); i++) {
        OK(sigemptyset(&one) || sigaddset(&one, numbers[i]));
        OK(pthread_sigmask(SIG_BLOCK, &one, NULL));
        OK(kill(getpid(), numbers[i]));
        exchange(&p.client, &p.server);
        EQUAL(sigwaitinfo(&one, NULL), numbers[i]);
    }
}

TEST(descriptors_are_closed_on_exec)
{
    enum { MOST = 256 };
    bool inherited[MOST];
    for (int fd = 0; fd < MOST; fd++)
        inherited[fd] = fcntl(fd, F_GETFD) != -1;
    connected();
    for (int fd = 0; fd < MOST; fd++)
        CHECK(inherited[fd] || fcntl(fd, F_GETFD) != 0);
}

TEST(descriptors_do_not_leak)
{
    int after_first = 0;
    for (int round = 0; round < 20; round++) {
        struct pair p = connected();
        destroy_pair(&p);
        OK(ibv_close_device(open_device()));
        after_first = after_first ?: entries("/proc/self/fd");
    }
    /* Sockets may close in the background. */
    while (entries("/proc/self/fd") > after_first)
        sched_yield();
}

TEST(a_child_that_exits_does_no_harm)
{
    OK(ibv_fork_init());
    struct pair p = connected();
    pid_t child = fork();
    if (child == 0)
        exit(0);
    expect_success(child);
    exchange(&p.client, &p.server);
    connect_to(p.listener, "127.0.0.1");
}

TEST(a_child_that_cleans_up_does_no_harm)
{
    struct pair p = connected();
    OK(ibv_req_notify_cq(p.server.q.cq, 0));
    exchange(&p.client, &p.server);
    CHECK(readable(p.server.q.channel->fd, PATIENCE_MS));
    pid_t child = fork();
    if (child == 0) {
        destroy_pair(&p);
        exit(0);
    }
    expect_success(child);
    CHECK(readable(p.server.q.channel->fd, 0));
    exchange(&p.client, &p.server);
    connect_to(p.listener, "127.0.0.1");
}

TEST(a_child_holds_nothing_open)
{
    struct pair p = connected();
    struct sockaddr *port = address("127.0.0.1", rdma_get_src_port(p.listener));
    int line[2];
    char byte = 0;
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, line));
    pid_t child = fork();
    if (child == 0) {
        close(line[0]);
        _exit(write(line[1], &byte, 1) != 1 || read(line[1], &byte, 1) != 0);
    }
    EQUAL(read(line[0], &byte, 1), 1);

    destroy_end(&p.client);
    await(p.server.id, RDMA_CM_EVENT_DISCONNECTED);
    OK(rdma_destroy_id(p.listener));
    struct end late = aimed_at(port);
    OK(rdma_connect(late.id, NULL));
    EQUAL(await(late.id, RDMA_CM_EVENT_REJECTED), -ECONNREFUSED);
    close(line[0]);
    expect_success(child);
}

TEST(a_child_starts_afresh)
{
    struct pair p = connected();
    pid_t child = fork();
    if (child == 0) {
        make_queues(open_device());
        struct pair own = connected();
        exchange(&own.client, &own.server);
        struct end client = aimed_at(rdma_get_local_addr(p.listener));
        OK(rdma_connect(client.id, NULL));
        OK(await(client.id, RDMA_CM_EVENT_ESTABLISHED));
        strcpy(client.q.buffer, "child");
        post_send(&client, 6, 0);
        EQUAL(completion(client.q.cq).status, IBV_WC_SUCCESS);
        exit(0);
    }
    struct end server = with_qp(next_request(p.listener));
    post_receive(&server, BUFFER);
    OK(rdma_accept(server.id, NULL));
    OK(await(server.id, RDMA_CM_EVENT_ESTABLISHED));
    EQUAL(completion(server.q.cq).status, IBV_WC_SUCCESS);
    OK(strcmp(server.q.buffer, "child"));
    expect_success(child);
    await(server.id, RDMA_CM_EVENT_DISCONNECTED);
    exchange(&p.client, &p.server);
}

static void *destroy_with_a_cancel_pending(void *pair)
{
    pthread_cancel(pthread_self());
    destroy_pair(pair);
    pthread_testcancel();
    return NULL;
}

TEST(a_cancel_waits_for_the_call_to_return)
{
    struct pair p = connected();
    pthread_t thread;
    void *result;
    OK(pthread_create(&thread, NULL, destroy_with_a_cancel_pending, &p));
    OK(pthread_join(thread, &result));
    CHECK(result == PTHREAD_CANCELED);
}
