/* The sizes of queues, and when completions and their events come and go. */
#include "fixture.h"

static struct ibv_qp *failed_qp(struct queues *q, uint32_t receives)
{
    struct ibv_qp_init_attr asked = qp_attributes(q->cq);
    asked.cap.max_recv_wr = receives;
    struct ibv_qp *qp = ibv_create_qp(q->pd, &asked);
    CHECK(qp);
    OK(ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE));
    return qp;
}

/* Adds a completion to the queue of a queue pair that has failed. */
static void flush(struct ibv_qp *qp, uint64_t id)
{
    struct ibv_recv_wr wr = {.wr_id = id}, *bad;
    OK(ibv_post_recv(qp, &wr, &bad));
}

static void expect_empty(struct ibv_cq *cq)
{
    OK(ibv_poll_cq(cq, 1, &(struct ibv_wc){0}));
}

TEST(a_completion_queue_is_rounded_up)
{
    struct queues q = make_queues(open_device());
    CHECK(q.cq = ibv_create_cq(q.context, 10, NULL, NULL, 0));
    EQUAL(q.cq->cqe, 15);
    struct ibv_qp *qp = failed_qp(&q, q.cq->cqe);
    for (int i = 0; i < q.cq->cqe; i++)
        flush(qp, i);
    CHECK(!readable(q.context->async_fd, 0));
    OK(ibv_resize_cq(q.cq, 16));
    EQUAL(q.cq->cqe, 31);
    for (int i = 0; i < 15; i++)
        EQUAL(completion(q.cq).wr_id, i);
}

TEST(work_queues_are_rounded_up)
{
    struct queues q = make_queues(open_device());
    struct ibv_qp_init_attr asked = qp_attributes(q.cq);
    asked.cap.max_send_wr = asked.cap.max_recv_wr = 5;
    struct ibv_qp *qp = ibv_create_qp(q.pd, &asked);
    CHECK(qp);
    EQUAL(asked.cap.max_send_wr, 8);
    EQUAL(asked.cap.max_recv_wr, 8);
    struct ibv_recv_wr empty = {0}, *bad;
    for (int i = 0; i <= 8; i++)
        EQUAL(ibv_post_recv(qp, &empty, &bad), i < 8 ? 0 : ENOMEM);
}

TEST(a_shared_receive_queue_tells_its_size)
{
    struct ibv_srq_init_attr asked = {.attr.max_wr = 5};
    struct ibv_srq *srq = ibv_create_srq(make_queues(open_device()).pd, &asked);
    CHECK(srq);
    EQUAL(asked.attr.max_wr, 8);
    EQUAL(asked.attr.max_sge, 1);
    struct ibv_recv_wr empty = {0}, *bad;
    for (int i = 0; i <= 8; i++)
        EQUAL(ibv_post_srq_recv(srq, &empty, &bad), i < 8 ? 0 : ENOMEM);
}

TEST(every_completion_vector_works)
{
    struct queues q = make_queues(open_device());
    CHECK(q.context->num_comp_vectors > 1);
    FAILS(ibv_create_cq(q.context, 1, NULL, NULL, -1), NULL, EINVAL);
    for (int vector = 0; vector < q.context->num_comp_vectors; vector++) {
        struct ibv_cq *cq;
        void *context;
        CHECK(q.cq = ibv_create_cq(q.context, 1, NULL, q.channel, vector));
        OK(ibv_req_notify_cq(q.cq, 0));
        flush(failed_qp(&q, 1), 0);
        OK(ibv_get_cq_event(q.channel, &cq, &context));
        CHECK(cq == q.cq);
    }
}

TEST(a_channel_counts_its_queues)
{
    struct queues q = make_queues(open_device());
    struct ibv_cq *second = ibv_create_cq(q.context, 1, NULL, q.channel, 0);
    EQUAL(q.channel->refcnt, 2);
    OK(ibv_destroy_cq(second));
    EQUAL(q.channel->refcnt, 1);
}

/* Programs then free what the identifiers of its requests point to. */
static void takes_its_completions_along(int (*end)(struct ibv_qp *))
{
    struct queues q = make_queues(open_device());
    struct ibv_qp *leaves = failed_qp(&q, 2 * DEPTH), *stays = failed_qp(&q, DEPTH);
    for (int i = 0; i < DEPTH; i++) {
        flush(leaves, 100);
        flush(stays, i);
    }
    flush(leaves, 100);
    OK(end(leaves));
    for (int i = 0; i < DEPTH; i++)
        EQUAL(completion(q.cq).wr_id, i);
    expect_empty(q.cq);
}

static int reset(struct ibv_qp *qp)
{
    return ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RESET}, IBV_QP_STATE);
}

TEST(completions_go_with_a_destroyed_queue_pair) { takes_its_completions_along(ibv_destroy_qp); }
TEST(completions_go_with_a_reset) { takes_its_completions_along(reset); }

TEST(send_completions_go_too)
{
    struct pair p = connected();
    post_receive(&p.server, BUFFER);
    post_send(&p.client, 1, 0);
    EQUAL(completion(p.server.q.cq).status, IBV_WC_SUCCESS);
    rdma_destroy_qp(p.client.id);
    expect_empty(p.client.q.cq);
}

static void take_one_event(struct queues *q)
{
    struct ibv_cq *cq;
    void *context;
    CHECK(readable(q->channel->fd, PATIENCE_MS));
    OK(ibv_get_cq_event(q->channel, &cq, &context));
    ibv_ack_cq_events(cq, 1);
    CHECK(!readable(q->channel->fd, 0));
}

/* An adapter finishes only after the program has armed its queue. */
TEST(a_queue_may_be_armed_just_after_posting)
{
    struct pair p = connected();
    for (int round = 0; round < 20; round++) {
        post_receive(&p.server, BUFFER);
        post_send(&p.client, 1, 0);
        OK(ibv_req_notify_cq(p.client.q.cq, 0));
        take_one_event(&p.client.q);
        EQUAL(completion(p.client.q.cq).status, IBV_WC_SUCCESS);
        EQUAL(completion(p.server.q.cq).status, IBV_WC_SUCCESS);
    }
}

TEST(arming_does_not_announce_what_was_polled)
{
    struct pair p = connected();
    exchange(&p.client, &p.server);
    OK(ibv_req_notify_cq(p.client.q.cq, 0));
    CHECK(!readable(p.client.q.channel->fd, 0));
}

/* The usual loop takes an event, arms again, and only then polls. */
TEST(arming_does_not_announce_a_completion_twice)
{
    struct pair p = connected();
    post_send(&p.client, 1, 0);
    OK(ibv_req_notify_cq(p.client.q.cq, 0));
    take_one_event(&p.client.q);
    OK(ibv_req_notify_cq(p.client.q.cq, 0));
    CHECK(!readable(p.client.q.channel->fd, 0));
    EQUAL(completion(p.client.q.cq).status, IBV_WC_SUCCESS);
}

TEST(arming_for_solicited_events_does_not_announce_a_send)
{
    struct pair p = connected();
    post_send(&p.client, 1, 0);
    OK(ibv_req_notify_cq(p.client.q.cq, 1));
    EQUAL(completion(p.client.q.cq).status, IBV_WC_SUCCESS);
    CHECK(!readable(p.client.q.channel->fd, 0));
}
