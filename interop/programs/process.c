/* The library as a guest in a process: threads, signals, descriptors and fork. */
#include "tasks.h"

#include <sys/mman.h>

TEST(no_thread_before_it_is_needed)
{
    CHECK(ibv_get_device_list(NULL));
    EQUAL(entries("/proc/self/task"), 1);
    /* Otherwise `iwarp stat` needs it as soon as the device is open. */
    OK(setenv("IWARP_CONTROL", "off", 1));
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

/* As a daemon does: the child closes what it has inherited, and its own files get those numbers. */
TEST(a_second_fork_leaves_the_programs_descriptors_alone)
{
    enum { FIRST = 3, END = 128 };
    struct pair p = connected();
    pid_t child = fork();
    if (child == 0) {
        for (int fd = FIRST; fd < END; fd++)
            close(fd);
        for (int fd = FIRST; fd < END; fd++)
            EQUAL(open("/dev/zero", O_RDONLY), fd);
        pid_t grandchild = fork();
        if (grandchild != 0)
            expect_success(grandchild);
        for (int fd = FIRST; fd < END; fd++)
            EQUAL(read(fd, (char[3]){0}, 3), 3);
        exit(0);
    }
    expect_success(child);
    exchange(&p.client, &p.server);
}

static void expect_sigpipe(sighandler_t disposition)
{
    struct sigaction action;
    connected();
    OK(sigaction(SIGPIPE, NULL, &action));
    CHECK(action.sa_handler == disposition);
}

/* The suite starts `iwarp run` with these dispositions. */
TEST(an_ignored_sigpipe_is_inherited) { expect_sigpipe(SIG_IGN); }
TEST(a_default_sigpipe_is_inherited) { expect_sigpipe(SIG_DFL); }

static void *live_a_connections_life(void *unused)
{
    enum { SIZE = 1 << 20 };
    struct pair p = connected();
    struct queues *near = &p.client.q, *far = &p.server.q;
    enlarge(near, SIZE);
    enlarge(far, SIZE);
    exchange(&p.client, &p.server);
    uintptr_t start = (uintptr_t)far->buffer;
    OK(rdma_post_write(p.client.id, NULL, near->buffer, SIZE, near->mr, 0, start, far->mr->rkey));
    OK(rdma_post_read(p.client.id, NULL, near->buffer, SIZE, near->mr, 0, start, far->mr->rkey));
    EQUAL(completion(near->cq).status, IBV_WC_SUCCESS);
    EQUAL(completion(near->cq).status, IBV_WC_SUCCESS);
    OK(rdma_disconnect(p.client.id));
    OK(await(p.server.id, RDMA_CM_EVENT_DISCONNECTED));
    destroy_pair(&p);
    return unused;
}

TEST(calls_fit_on_the_smallest_stack)
{
    pthread_attr_t attributes;
    pthread_t thread;
    OK(pthread_attr_init(&attributes));
    OK(pthread_attr_setstacksize(&attributes, PTHREAD_STACK_MIN));
    /* A large frame must not reach past the guard. */
    OK(pthread_attr_setguardsize(&attributes, 1 << 20));
    OK(pthread_create(&thread, &attributes, live_a_connections_life, NULL));
    OK(pthread_join(thread, NULL));
}

static char *protected_page;
static int faults[2];

static void unprotect(int number, siginfo_t *fault, void *context)
{
    (void)context;
    CHECK(number == SIGSEGV && (size_t)((char *)fault->si_addr - protected_page) < BUFFER);
    OK(mprotect(protected_page, BUFFER, PROT_READ | PROT_WRITE));
    EQUAL(write(faults[1], "", 1), 1);
}

/* The server makes no call, so the thread that faults is the library's. */
TEST(the_programs_sigsegv_handler_runs)
{
    struct link link = fork_connected(BUFFER);
    if (link.child == 0) {
        post_receive(&link.end, 0);
        EQUAL(completion(link.end.q.cq).status, IBV_WC_SUCCESS);
        strcpy(link.end.q.buffer, "placed");
        post_write(&link, BUFFER);
        post_send(&link.end, 0, 0);
        pause();
    }
    OK(pipe(faults));
    OK(sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = unprotect, .sa_flags = SA_SIGINFO}, NULL));
    OK(mprotect(protected_page = link.end.q.buffer, BUFFER, PROT_NONE));
    post_receive(&link.end, 0);
    post_send(&link.end, 0, 0);
    CHECK(readable(faults[0], PATIENCE_MS));
    EQUAL(completion(link.end.q.cq).status, IBV_WC_SUCCESS);
    EQUAL(completion(link.end.q.cq).status, IBV_WC_SUCCESS);
    OK(strcmp(link.end.q.buffer, "placed"));
}
