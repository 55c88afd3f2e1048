/* Peers and programs that pause for longer than any default timeout. The tests run side by side. */
#include "tasks.h"

/* More than TCP's buffers hold. */
enum { LARGE = 32 << 20 };
/* Beyond the defaults of the Rust API, and beyond IWARP_DEAD_PEER_TIMEOUT as these tests set it. */
enum { PAST_RECEIVE_TIMEOUT_MS = 6000, PAST_FRAME_TIMEOUT_MS = 31000, PAST_DEAD_PEER_MS = 8000 };

static void stays_connected(struct end *end, int duration_ms)
{
    CHECK(!readable(end->id->channel->fd, duration_ms));
}

static void receive_late(struct rdma_conn_param *answer)
{
    struct pair p = connected_with(&(struct rdma_conn_param){0}, answer);
    send_numbered(&p.client, 3, 8);
    stays_connected(&p.server, PAST_RECEIVE_TIMEOUT_MS);
    receive_numbered(&p.server, 0, 3);
    exchange(&p.server, &p.client);
}

TEST(seven_rnr_retries_are_endless) { receive_late(&(struct rdma_conn_param){.rnr_retry_count = 7}); }
TEST(the_default_rnr_retries_are_endless) { receive_late(NULL); }

static void never_receive(int rnr_retry_count)
{
    struct rdma_conn_param terms = {.rnr_retry_count = rnr_retry_count};
    struct pair p = connected_with(&terms, &terms);
    post_send(&p.client, 8, 0);
    await(p.server.id, RDMA_CM_EVENT_DISCONNECTED);
    await(p.client.id, RDMA_CM_EVENT_DISCONNECTED);
    EQUAL(state_of(p.client.id->qp), IBV_QPS_ERR);
}

TEST(fewer_rnr_retries_run_out) { never_receive(6); }

TEST(a_receive_timeout_that_is_set_applies)
{
    OK(setenv("IWARP_RECEIVE_TIMEOUT", "100ms", 1));
    never_receive(7);
}

/* The child sends messages and exits. */
static struct link left_with(int count)
{
    struct link link = fork_connected(BUFFER);
    if (link.child == 0) {
        send_numbered(&link.end, count, 64);
        exit(0);
    }
    expect_success(link.child);
    return link;
}

TEST(sends_reach_a_receiver_that_pauses_after_their_sender_has_left)
{
    struct link link = left_with(100);
    receive_numbered(&link.end, 0, 10);
    usleep(400 * 1000);
    receive_numbered(&link.end, 10, 90);
    await(link.end.id, RDMA_CM_EVENT_DISCONNECTED);
}

TEST(sends_reach_receives_that_are_posted_long_after_the_end)
{
    struct link link = left_with(3);
    await(link.end.id, RDMA_CM_EVENT_DISCONNECTED);
    usleep(PAST_RECEIVE_TIMEOUT_MS * 1000);
    receive_numbered(&link.end, 0, 3);
    post_receive(&link.end, BUFFER);
    EQUAL(completion(link.end.q.cq).status, IBV_WC_WR_FLUSH_ERR);
}

TEST(disconnecting_gives_up_the_sends_that_wait)
{
    struct link link = left_with(3);
    await(link.end.id, RDMA_CM_EVENT_DISCONNECTED);
    OK(rdma_disconnect(link.end.id));
    post_receive(&link.end, BUFFER);
    EQUAL(completion(link.end.q.cq).status, IBV_WC_WR_FLUSH_ERR);
}

/* The receiver holds only so much, and the rest is still at the sender when that closes. */
static void close_on_a_full_window(void (*leave)(struct end *))
{
    enum { MESSAGES = 256 };
    struct link link = fork_connected(BUFFER);
    if (link.child == 0) {
        send_numbered(&link.end, MESSAGES, BUFFER);
        leave(&link.end);
        pause();
    }
    usleep(PAST_DEAD_PEER_MS * 1000);
    receive_numbered(&link.end, 0, MESSAGES);
    await(link.end.id, RDMA_CM_EVENT_DISCONNECTED);
}

static void disconnect(struct end *end) { OK(rdma_disconnect(end->id)); }
static void exit_at_once(struct end *end) { exit(end == NULL); }

TEST(sends_behind_a_full_window_outlast_a_disconnect) { close_on_a_full_window(disconnect); }
TEST(sends_behind_a_full_window_outlast_their_queue_pair) { close_on_a_full_window(destroy_end); }
TEST(sends_behind_a_full_window_outlast_their_process) { close_on_a_full_window(exit_at_once); }

static void expect_filled(struct link *link, size_t length)
{
    for (size_t at = 0; at < length; at++)
        EQUAL(link->end.q.buffer[at], 'x');
}

static void write_to_a_stopped_peer(size_t length)
{
    OK(setenv("IWARP_DEAD_PEER_TIMEOUT", "2s", 1));
    struct link link = fork_connected(LARGE);
    if (link.child == 0)
        pause();
    stop(link.child);
    memset(link.end.q.buffer, 'x', length);
    post_write(&link, length);
    stays_connected(&link.end, PAST_DEAD_PEER_MS);
    OK(kill(link.child, SIGCONT));
    EQUAL(completion(link.end.q.cq).status, IBV_WC_SUCCESS);
    memset(link.end.q.buffer, 0, length);
    post_read(&link, length);
    EQUAL(completion(link.end.q.cq).status, IBV_WC_SUCCESS);
    expect_filled(&link, length);
}

TEST(an_idle_peer_may_be_stopped) { write_to_a_stopped_peer(8); }
TEST(a_receiver_with_a_full_window_may_be_stopped) { write_to_a_stopped_peer(LARGE); }

/* The child stops in the middle of a Write, and follows it with a Send once it is continued. */
static struct link with_a_stopped_sender(void)
{
    OK(setenv("IWARP_DEAD_PEER_TIMEOUT", "2s", 1));
    struct link link = fork_connected(LARGE);
    if (link.child == 0) {
        memset(link.end.q.buffer, 'x', LARGE);
        post_write(&link, LARGE);
        OK(raise(SIGSTOP));
        post_send(&link.end, 0, 0);
        pause();
    }
    await_stop(link.child);
    return link;
}

TEST(a_sender_may_be_stopped_in_the_middle_of_a_message)
{
    struct link link = with_a_stopped_sender();
    stays_connected(&link.end, PAST_FRAME_TIMEOUT_MS);
    post_receive(&link.end, 0);
    OK(kill(link.child, SIGCONT));
    EQUAL(completion(link.end.q.cq).status, IBV_WC_SUCCESS);
    expect_filled(&link, LARGE);
}

TEST(a_frame_timeout_that_is_set_applies)
{
    OK(setenv("IWARP_FRAME_TIMEOUT", "1s", 1));
    await(with_a_stopped_sender().end.id, RDMA_CM_EVENT_DISCONNECTED);
}

static void *destroy(void *id)
{
    OK(rdma_destroy_id(id));
    return NULL;
}

TEST(destruction_waits_for_a_slow_thread_to_acknowledge)
{
    struct rdma_cm_id *id = make_id();
    OK(rdma_resolve_addr(id, NULL, address("127.0.0.1", htons(7)), PATIENCE_MS));
    struct rdma_cm_event *event = next_event(id->channel, RDMA_CM_EVENT_ADDR_RESOLVED);
    pthread_t destroyer = start_sleeper(destroy, id).thread;
    sleep(3);
    EQUAL(pthread_tryjoin_np(destroyer, NULL), EBUSY);
    OK(rdma_ack_cm_event(event));
    OK(pthread_join(destroyer, NULL));
}
