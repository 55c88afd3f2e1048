/* Requests that are built by calls, and completions that are read by calls. */
#include "fixture.h"

static struct end client, server;
static struct ibv_qp_ex *qp;
static struct ibv_cq_ex *cq;
static struct ibv_poll_cq_attr no_options;

static struct ibv_qp_init_attr_ex extended(struct ibv_pd *pd, struct ibv_cq *both, uint64_t calls)
{
    return (struct ibv_qp_init_attr_ex){
        .send_cq = both, .recv_cq = both, .cap = {DEPTH, DEPTH, 2, 2, 0}, .qp_type = IBV_QPT_RC,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
        .pd = pd, .send_ops_flags = calls,
    };
}

/* Only the server's queues are extended. */
static void connect_ends(void)
{
    struct rdma_cm_id *listener = listen_on("127.0.0.1");
    client = aimed_at(address("127.0.0.1", rdma_get_src_port(listener)));
    OK(rdma_connect(client.id, NULL));
    server.id = next_request(listener);
    server.q = make_queues(server.id->verbs);
    struct ibv_cq_init_attr_ex size = {.cqe = 4 * DEPTH, .wc_flags = IBV_WC_STANDARD_FLAGS};
    CHECK(cq = ibv_create_cq_ex(server.id->verbs, &size));
    struct ibv_qp_init_attr_ex attributes =
        extended(server.q.pd, ibv_cq_ex_to_cq(cq), IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM);
    OK(rdma_create_qp_ex(server.id, &attributes));
    CHECK(qp = ibv_qp_to_qp_ex(server.id->qp));
    OK(rdma_accept(server.id, NULL));
    OK(await(client.id, RDMA_CM_EVENT_ESTABLISHED));
    OK(await(server.id, RDMA_CM_EVENT_ESTABLISHED));
}

static void add_send(uint64_t id, char byte)
{
    qp->wr_id = id;
    qp->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_send(qp);
    ibv_wr_set_inline_data(qp, &byte, 1);
    *(volatile char *)&byte = 0;
}

static void expect_byte(char byte)
{
    post_receive(&client, BUFFER);
    EQUAL(completion(client.q.cq).byte_len, 1);
    EQUAL(client.q.buffer[0], byte);
}

static void expect_only_the_next_batch(void)
{
    ibv_wr_start(qp);
    add_send(99, 'z');
    OK(ibv_wr_complete(qp));
    expect_byte('z');
    EQUAL(completion(ibv_cq_ex_to_cq(cq)).wr_id, 99);
    EQUAL(ibv_start_poll(cq, &no_options), ENOENT);
}

TEST(a_round_of_polling_may_end_anywhere)
{
    connect_ends();
    ibv_wr_start(qp);
    for (int i = 0; i < 3; i++)
        add_send(i, 'a' + i);
    OK(ibv_wr_complete(qp));
    for (int i = 0; i < 3; i++)
        expect_byte('a' + i);
    while (ibv_start_poll(cq, &no_options) == ENOENT)
        sched_yield();
    EQUAL(cq->wr_id, 0);
    EQUAL(cq->status, IBV_WC_SUCCESS);
    EQUAL(ibv_wc_read_opcode(cq), IBV_WC_SEND);
    EQUAL(ibv_wc_read_qp_num(cq), server.id->qp->qp_num);
    while (ibv_next_poll(cq) == ENOENT)
        sched_yield();
    EQUAL(cq->wr_id, 1);
    ibv_end_poll(cq);
    EQUAL(completion(ibv_cq_ex_to_cq(cq)).wr_id, 2);
}

TEST(an_aborted_batch_posts_nothing)
{
    connect_ends();
    ibv_wr_start(qp);
    add_send(1, 'a');
    ibv_wr_abort(qp);
    expect_only_the_next_batch();
}

TEST(a_batch_with_a_bad_request_posts_nothing)
{
    connect_ends();
    ibv_wr_start(qp);
    add_send(1, 'a');
    ibv_wr_send(qp);
    ibv_wr_set_sge_list(qp, 3, (struct ibv_sge[3]){0});
    EQUAL(ibv_wr_complete(qp), EINVAL);
    ibv_wr_start(qp);
    add_send(2, 'b');
    ibv_wr_rdma_read(qp, 1, 0);
    ibv_wr_set_inline_data(qp, server.q.buffer, BUFFER);
    EQUAL(ibv_wr_complete(qp), EINVAL);
    expect_only_the_next_batch();
}

TEST(a_batch_that_does_not_fit_posts_nothing)
{
    connect_ends();
    ibv_wr_start(qp);
    for (int i = 0; i <= DEPTH; i++)
        add_send(i, 'a');
    EQUAL(ibv_wr_complete(qp), ENOMEM);
    expect_only_the_next_batch();
}

TEST(a_send_can_have_an_immediate)
{
    connect_ends();
    post_receive(&client, BUFFER);
    ibv_wr_start(qp);
    ibv_wr_send_imm(qp, htonl(7));
    ibv_wr_set_inline_data(qp, "ab", 2);
    OK(ibv_wr_complete(qp));
    struct ibv_wc wc = completion(client.q.cq);
    CHECK(wc.wc_flags == IBV_WC_WITH_IMM && ntohl(wc.imm_data) == 7 && wc.byte_len == 2);
}

TEST(what_the_device_lacks_is_refused_at_creation)
{
    struct queues q = make_queues(open_device());
    struct ibv_qp_init_attr_ex attributes = extended(q.pd, q.cq, IBV_QP_EX_WITH_TSO);
    FAILS(ibv_create_qp_ex(q.context, &attributes), NULL, EOPNOTSUPP);
    struct ibv_cq_init_attr_ex timed = {.cqe = 1, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP};
    FAILS(ibv_create_cq_ex(q.context, &timed), NULL, EOPNOTSUPP);
    struct ibv_qp_init_attr plain = qp_attributes(q.cq);
    FAILS(ibv_qp_to_qp_ex(ibv_create_qp(q.pd, &plain)), NULL, EINVAL);
}
