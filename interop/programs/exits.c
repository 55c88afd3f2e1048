/* exit(): its handlers still have their connections, and nothing keeps it from ending the process. */
#include "tasks.h"

#include <sys/mman.h>

static struct link own;

static void take_leave(void)
{
    if (own.child != 0)
        return;
    receive_numbered(&own.end, 0, 1);
    send_numbered(&own.end, 1, 8);
    OK(rdma_disconnect(own.end.id));
    OK(await(own.end.id, RDMA_CM_EVENT_DISCONNECTED));
    destroy_end(&own.end);
}

static void see_the_child_take_leave(void)
{
    own = fork_connected(BUFFER);
    if (own.child == 0)
        exit(0);
    send_numbered(&own.end, 1, 8);
    receive_numbered(&own.end, 0, 1);
    OK(await(own.end.id, RDMA_CM_EVENT_DISCONNECTED));
    expect_success(own.child);
}

/* It is registered before the first call, as the destructor of a C++ global is. */
TEST(an_atexit_handler_can_use_its_connection)
{
    OK(atexit(take_leave));
    see_the_child_take_leave();
}

static bool has_destructor;

__attribute__((destructor)) static void destructor(void)
{
    if (has_destructor)
        take_leave();
}

TEST(a_destructor_can_use_its_connection)
{
    has_destructor = true;
    see_the_child_take_leave();
}

static void leave(int number)
{
    exit(number == 0);
}

/* An exit that waits for its linger to run out then outlasts the tests' patience. */
static struct link with_a_long_linger(void)
{
    OK(setenv("IWARP_LINGER", "10min", 1));
    return fork_connected(BUFFER);
}

/* The fault interrupts the library while it copies, and so while it holds the queue pair. */
TEST(exit_in_a_handler_that_has_interrupted_a_post)
{
    struct link link = with_a_long_linger();
    if (link.child == 0) {
        send_numbered(&link.end, 3, 8);
        CHECK(signal(SIGSEGV, leave) != SIG_ERR);
        OK(mprotect(link.end.q.buffer, BUFFER, PROT_NONE));
        post_write(&link, 8);
        pause();
    }
    expect_success(link.child);
    receive_numbered(&link.end, 0, 3);
    await(link.end.id, RDMA_CM_EVENT_DISCONNECTED);
}

static void write_until_signalled(struct link *link)
{
    CHECK(signal(SIGTERM, leave) != SIG_ERR);
    for (int burst = 0;; burst++) {
        for (int i = 0; i < DEPTH; i++)
            post_write(link, 64);
        for (int i = 0; i < DEPTH; i++)
            EQUAL(completion(link->end.q.cq).status, IBV_WC_SUCCESS);
        if (burst == 10)
            send_numbered(&link->end, 1, 8);
    }
}

TEST(exit_in_a_handler_at_any_moment)
{
    for (int round = 0; round < 20; round++) {
        struct link link = with_a_long_linger();
        if (link.child == 0)
            write_until_signalled(&link);
        post_receive(&link.end, 8);
        EQUAL(completion(link.end.q.cq).status, IBV_WC_SUCCESS);
        OK(kill(link.child, SIGTERM));
        expect_success(link.child);
        await(link.end.id, RDMA_CM_EVENT_DISCONNECTED);
    }
}

TEST(exit_does_not_wait_for_a_stopped_peer)
{
    pid_t child = fork_child();
    if (child == 0) {
        struct link link = with_a_long_linger();
        if (link.child == 0)
            pause();
        stop(link.child);
        send_numbered(&link.end, 1, 8);
        exit(0);
    }
    expect_success(child);
}

TEST(exit_does_not_wait_for_a_request_to_be_decided)
{
    struct rdma_cm_id *listener = listen_on("127.0.0.1");
    int requested[2];
    OK(pipe(requested));
    pid_t child = fork_child();
    if (child == 0) {
        OK(setenv("IWARP_LINGER", "10min", 1) || setenv("IWARP_HANDSHAKE_TIMEOUT", "10min", 1));
        OK(rdma_connect(aimed_at(rdma_get_local_addr(listener)).id, NULL));
        exit(!readable(requested[0], PATIENCE_MS));
    }
    next_request(listener);
    EQUAL(write(requested[1], "", 1), 1);
    expect_success(child);
}

/* Its input is unread, so its kernel resets the connection. */
TEST(a_peer_that_is_killed_causes_no_asynchronous_event)
{
    struct link link = fork_connected(BUFFER);
    if (link.child == 0)
        pause();
    stop(link.child);
    send_numbered(&link.end, 1, 8);
    post_receive(&link.end, BUFFER);
    OK(kill(link.child, SIGKILL));
    await(link.end.id, RDMA_CM_EVENT_DISCONNECTED);
    EQUAL(completion(link.end.q.cq).status, IBV_WC_WR_FLUSH_ERR);
    CHECK(!readable(link.end.id->verbs->async_fd, 0));
}
