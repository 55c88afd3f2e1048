/* Other threads and processes, and connections to them. */
#pragma once
#include "fixture.h"

#include <stdatomic.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static inline void await_sleep(pid_t thread)
{
    char path[64], state = 0;
    snprintf(path, sizeof path, "/proc/self/task/%d/stat", thread);
    for (; state != 'S'; sched_yield()) {
        FILE *file = fopen(path, "r");
        CHECK(file && fscanf(file, "%*d %*s %c", &state) == 1);
        fclose(file);
    }
}

struct sleeper {
    void *(*run)(void *);
    void *argument;
    pthread_t thread;
    atomic_int id;
};

static inline void *run_sleeper(void *shared)
{
    struct sleeper *sleeper = shared;
    void *(*run)(void *) = sleeper->run, *argument = sleeper->argument;
    sleeper->id = gettid();
    return run(argument);
}

/* Starts a thread, and returns once it sleeps. */
static inline struct sleeper start_sleeper(void *(*run)(void *), void *argument)
{
    struct sleeper sleeper = {.run = run, .argument = argument};
    OK(pthread_create(&sleeper.thread, NULL, run_sleeper, &sleeper));
    while (!sleeper.id)
        sched_yield();
    await_sleep(sleeper.id);
    return sleeper;
}

/* Forks a child that does not outlive this thread, even if it is stopped. */
static inline pid_t fork_child(void)
{
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0)
        OK(prctl(PR_SET_PDEATHSIG, SIGKILL));
    return child;
}

static inline int status_of(pid_t child)
{
    int status, fd = syscall(SYS_pidfd_open, child, 0);
    CHECK(fd >= 0 && readable(fd, PATIENCE_MS));
    OK(close(fd));
    EQUAL(waitpid(child, &status, 0), child);
    return status;
}

static inline void expect_success(pid_t child)
{
    OK(status_of(child));
}

static inline void await_stop(pid_t child)
{
    int status;
    EQUAL(waitpid(child, &status, WUNTRACED), child);
    CHECK(WIFSTOPPED(status));
}

static inline void stop(pid_t child)
{
    OK(kill(child, SIGSTOP));
    await_stop(child);
}

/* One process's end of a connection to another. */
struct link {
    /* As fork returns it. */
    pid_t child;
    struct end end;
    /* The other end's buffer. */
    struct ibv_sge far;
};

/* Connects or accepts with the largest retry counts, and tells the peer of the buffer. */
static inline void offer_buffer(struct end *end, size_t size,
                                int (*call)(struct rdma_cm_id *, struct rdma_conn_param *))
{
    enlarge(&end->q, size);
    struct ibv_sge own = {(uintptr_t)end->q.buffer, size, end->q.mr->rkey};
    OK(call(end->id, &(struct rdma_conn_param){
        .private_data = &own, .private_data_len = sizeof own, .responder_resources = DEPTH,
        .initiator_depth = DEPTH, .retry_count = 7, .rnr_retry_count = 7,
    }));
}

/* Forks, and returns in both processes once they are connected. Each has a buffer of `size`. */
static inline struct link fork_connected(size_t size)
{
    struct rdma_cm_id *listener = listen_on("127.0.0.1");
    struct link link = {.child = fork_child()};
    struct rdma_cm_event *event;
    if (link.child == 0) {
        link.end = aimed_at(rdma_get_local_addr(listener));
        offer_buffer(&link.end, size, rdma_connect);
        event = next_event(link.end.id->channel, RDMA_CM_EVENT_ESTABLISHED);
    } else {
        event = next_event(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);
        link.end = with_qp(event->id);
        offer_buffer(&link.end, size, rdma_accept);
        OK(await(link.end.id, RDMA_CM_EVENT_ESTABLISHED));
    }
    memcpy(&link.far, event->param.conn.private_data, sizeof link.far);
    OK(rdma_ack_cm_event(event));
    return link;
}

static inline void post_write(struct link *link, size_t length)
{
    struct end *end = &link->end;
    OK(rdma_post_write(end->id, NULL, end->q.buffer, length, end->q.mr, 0, link->far.addr,
                       link->far.lkey));
}

static inline void post_read(struct link *link, size_t length)
{
    struct end *end = &link->end;
    OK(rdma_post_read(end->id, NULL, end->q.buffer, length, end->q.mr, 0, link->far.addr,
                      link->far.lkey));
}

/* Sends messages that carry their numbers, and sees each succeed. */
static inline void send_numbered(struct end *end, int count, size_t length)
{
    for (int number = 0; number < count; number++) {
        *(int *)end->q.buffer = number;
        post_send(end, length, 0);
        EQUAL(completion(end->q.cq).status, IBV_WC_SUCCESS);
    }
}

static inline void receive_numbered(struct end *end, int first, int count)
{
    for (int number = first; number < first + count; number++) {
        post_receive(end, BUFFER);
        EQUAL(completion(end->q.cq).status, IBV_WC_SUCCESS);
        EQUAL(*(int *)end->q.buffer, number);
    }
}
