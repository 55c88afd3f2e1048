/* The three event descriptors behave like the kernel's. */
#include "tasks.h"

#include <sys/epoll.h>
#include <sys/time.h>

static struct pair p;

struct source {
    int (*descriptor)(void);
    void (*cause)(void);
    /* Takes one event and acknowledges it, or returns -1. */
    int (*take)(void);
};

static int cm_descriptor(void) { return p.server.id->channel->fd; }
static void cm_cause(void) { OK(rdma_disconnect(p.client.id)); }
static int cm_take(void)
{
    struct rdma_cm_event *event;
    return rdma_get_cm_event(p.server.id->channel, &event) ?: rdma_ack_cm_event(event);
}

static int cq_descriptor(void) { return p.server.q.channel->fd; }
static void cq_cause(void)
{
    OK(ibv_req_notify_cq(p.server.q.cq, 0));
    post_receive(&p.server, BUFFER);
    post_send(&p.client, 1, 0);
}
static int cq_take(void)
{
    struct ibv_cq *cq;
    void *context;
    int result = ibv_get_cq_event(p.server.q.channel, &cq, &context);
    if (result == 0) {
        CHECK(cq == p.server.q.cq && context == p.server.q.buffer);
        ibv_ack_cq_events(cq, 1);
    }
    return result;
}

/* A queue that overflows raises exactly one event. */
static int async_descriptor(void) { return p.server.q.context->async_fd; }
static void async_cause(void)
{
    struct ibv_cq *cq = ibv_create_cq(p.server.q.context, 1, NULL, NULL, 0);
    CHECK(cq);
    struct ibv_qp_init_attr attributes = qp_attributes(cq);
    attributes.cap.max_recv_wr = cq->cqe + 1;
    struct ibv_qp *qp = ibv_create_qp(p.server.q.pd, &attributes);
    CHECK(qp);
    OK(ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE));
    struct ibv_recv_wr empty = {0}, *bad;
    for (int i = 0; i <= cq->cqe; i++)
        OK(ibv_post_recv(qp, &empty, &bad));
}
static int async_take(void)
{
    struct ibv_async_event event;
    int result = ibv_get_async_event(p.server.q.context, &event);
    if (result == 0) {
        EQUAL(event.event_type, IBV_EVENT_CQ_ERR);
        ibv_ack_async_event(&event);
    }
    return result;
}

static void polls(const struct source *source)
{
    int fd = source->descriptor();
    CHECK(fcntl(fd, F_GETFD) & FD_CLOEXEC);
    CHECK(!(fcntl(fd, F_GETFL) & O_NONBLOCK));
    OK(fcntl(fd, F_SETFL, O_NONBLOCK));
    CHECK(!readable(fd, 0));
    FAILS(source->take(), -1, EAGAIN);
    source->cause();
    CHECK(readable(fd, PATIENCE_MS) && readable(fd, 0));
    OK(source->take());
    CHECK(!readable(fd, 0));
    FAILS(source->take(), -1, EAGAIN);
}

static void is_never_writable(const struct source *source)
{
    struct pollfd wanted = {.fd = source->descriptor(), .events = POLLIN | POLLOUT};
    OK(poll(&wanted, 1, 0));
    source->cause();
    EQUAL(poll(&wanted, 1, PATIENCE_MS), 1);
    EQUAL(wanted.revents, POLLIN);
}

/* libntirpc treats every descriptor that it polls as a socket. */
static void survives_shutdown(const struct source *source)
{
    FAILS(shutdown(source->descriptor(), SHUT_RDWR), -1, ENOTSOCK);
    polls(source);
}

static atomic_int signals;
static void count_signal(int number) { signals += number == SIGALRM; }

static void start_signals(int flags)
{
    struct sigaction action = {.sa_handler = count_signal, .sa_flags = flags};
    OK(sigaction(SIGALRM, &action, NULL));
    OK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 2000}, {0, 2000}}, NULL));
}

static void is_interrupted(const struct source *source)
{
    start_signals(0);
    FAILS(source->take(), -1, EINTR);
    OK(setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL));
    source->cause();
    OK(source->take());
}

static atomic_bool cleaned_up;
static void clean_up(void *flag) { *(atomic_bool *)flag = true; }

static void *take_one(void *source)
{
    pthread_cleanup_push(clean_up, &cleaned_up);
    OK(((const struct source *)source)->take());
    pthread_cleanup_pop(0);
    return NULL;
}

/* Returns once the thread sleeps in its call. */
static pthread_t start_taker(const struct source *source)
{
    return start_sleeper(take_one, (void *)source).thread;
}

static void restarts(const struct source *source)
{
    sigset_t all;
    pthread_t thread = start_taker(source);
    OK(sigfillset(&all) || pthread_sigmask(SIG_BLOCK, &all, NULL));
    start_signals(SA_RESTART);
    while (signals < 3)
        sched_yield();
    source->cause();
    OK(pthread_join(thread, NULL));
}

static void is_cancelled(const struct source *source)
{
    void *result;
    pthread_t thread = start_taker(source);
    OK(pthread_cancel(thread));
    OK(pthread_join(thread, &result));
    CHECK(result == PTHREAD_CANCELED && cleaned_up);
    source->cause();
    OK(source->take());
    destroy_end(&p.client);
}

static void *take_while_cancelled(void *source)
{
    OK(pthread_cancel(pthread_self()));
    for (;;)
        OK(((const struct source *)source)->take());
}

/* The request is already there while the library takes an event, and acts when it blocks. */
static void is_cancelled_early(const struct source *source)
{
    pthread_t thread;
    void *result;
    source->cause();
    CHECK(readable(source->descriptor(), PATIENCE_MS));
    OK(pthread_create(&thread, NULL, take_while_cancelled, (void *)source));
    OK(pthread_join(thread, &result));
    CHECK(result == PTHREAD_CANCELED);
    destroy_end(&p.client);
}

#define SOURCE_TEST(kind, test)                                                  \
    TEST(kind##_##test)                                                          \
    {                                                                            \
        p = connected();                                                         \
        test(&(struct source){kind##_descriptor, kind##_cause, kind##_take});    \
    }
#define SOURCE_TESTS(kind)               \
    SOURCE_TEST(kind, polls)             \
    SOURCE_TEST(kind, is_never_writable) \
    SOURCE_TEST(kind, survives_shutdown) \
    SOURCE_TEST(kind, is_interrupted)    \
    SOURCE_TEST(kind, restarts)          \
    SOURCE_TEST(kind, is_cancelled)      \
    SOURCE_TEST(kind, is_cancelled_early)

SOURCE_TESTS(cm)
SOURCE_TESTS(cq)
SOURCE_TESTS(async)

TEST(one_completion_event_for_each_arming)
{
    p = connected();
    exchange(&p.client, &p.server);
    CHECK(!readable(cq_descriptor(), 0));
    OK(ibv_req_notify_cq(p.server.q.cq, 0));
    exchange(&p.client, &p.server);
    exchange(&p.client, &p.server);
    OK(cq_take());
    CHECK(!readable(cq_descriptor(), 0));
}

TEST(solicited_only)
{
    p = connected();
    OK(ibv_req_notify_cq(p.server.q.cq, 1));
    exchange(&p.client, &p.server);
    CHECK(!readable(cq_descriptor(), 0));
    post_receive(&p.server, BUFFER);
    post_send(&p.client, 1, IBV_SEND_SOLICITED);
    OK(cq_take());
}

TEST(each_event_is_an_edge)
{
    p = connected();
    int set = epoll_create1(0);
    struct epoll_event event = {.events = EPOLLIN | EPOLLET};
    OK(epoll_ctl(set, EPOLL_CTL_ADD, cq_descriptor(), &event));
    for (int i = 0; i < 2; i++) {
        OK(epoll_wait(set, &event, 1, 0));
        cq_cause();
        EQUAL(epoll_wait(set, &event, 1, PATIENCE_MS), 1);
    }
    OK(cq_take());
    OK(cq_take());
    CHECK(!readable(cq_descriptor(), 0));
}
