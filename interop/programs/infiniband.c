/* InfiniBand's rules, which hold between queue pairs that are connected by ibv_modify_qp. */
#include "direct.h"
#include "tasks.h"

/* Posts a request for the first `length` bytes of the side's buffer. */
static void request(struct side *side, struct ibv_send_wr wr, uint32_t length)
{
    struct ibv_sge sge = {(uintptr_t)side->q.buffer, length, side->q.mr->lkey};
    struct ibv_send_wr *bad;
    wr.sg_list = &sge;
    wr.num_sge = 1;
    OK(ibv_post_send(side->qp, &wr, &bad));
}

static void send_bytes(struct side *side, uint32_t length)
{
    request(side, (struct ibv_send_wr){.opcode = IBV_WR_SEND}, length);
}

static void expect_into(struct side *side, uint32_t length, uint32_t lkey)
{
    struct ibv_sge sge = {(uintptr_t)side->q.buffer, length, lkey};
    struct ibv_recv_wr *bad, wr = {.sg_list = &sge, .num_sge = 1};
    OK(ibv_post_recv(side->qp, &wr, &bad));
}

static void ends_with(struct side *side, enum ibv_wc_status status)
{
    EQUAL(completion(side->q.cq).status, status);
}

TEST(a_send_succeeds_only_once_it_has_a_receive)
{
    struct side sender = make_side(), receiver = make_side();
    join(&sender, &receiver);
    post(&sender, NULL);
    await_stat("\"held_sends\": *1");
    EQUAL(ibv_poll_cq(sender.q.cq, 1, &(struct ibv_wc){0}), 0);
    expect(&receiver);
    arrives(&sender, &receiver);
}

TEST(a_send_that_is_too_long_fails_at_both_ends)
{
    struct side sender = make_side(), receiver = make_side();
    expect(&receiver);
    expect(&receiver);
    to_rts(&sender, &receiver, 0, 0);
    for (int i = 0; i < 3; i++)
        send_bytes(&sender, i == 1 ? 65 : 64);
    to_rts(&receiver, &sender, 0, 0);
    ends_with(&sender, IBV_WC_SUCCESS);
    ends_with(&sender, IBV_WC_REM_INV_REQ_ERR);
    ends_with(&sender, IBV_WC_WR_FLUSH_ERR);
    ends_with(&receiver, IBV_WC_SUCCESS);
    ends_with(&receiver, IBV_WC_LOC_LEN_ERR);
}

TEST(a_refused_write_with_immediate_fails_at_the_sender)
{
    struct side sender = make_side(), receiver = make_side();
    join(&sender, &receiver);
    expect(&receiver);
    struct ibv_send_wr wr = {.opcode = IBV_WR_RDMA_WRITE_WITH_IMM, .wr.rdma = {8, receiver.q.mr->rkey}};
    request(&sender, wr, 8);
    ends_with(&sender, IBV_WC_REM_ACCESS_ERR);
}

TEST(a_receive_with_a_wrong_key_fails_its_send)
{
    struct side sender = make_side(), receiver = make_side();
    join(&sender, &receiver);
    expect_into(&receiver, 8, ~receiver.q.mr->lkey);
    send_bytes(&sender, 8);
    ends_with(&sender, IBV_WC_REM_OP_ERR);
    ends_with(&receiver, IBV_WC_LOC_PROT_ERR);
}

TEST(rnr_retries_run_out_and_the_receiver_notices_nothing)
{
    /* Four waits of 491.52 ms. */
    chosen.rnr_retry = 4;
    chosen.min_rnr_timer = 31;
    struct side sender = make_side(), receiver = make_side();
    join(&sender, &receiver);
    long start = now_ms();
    post(&sender, NULL);
    ends_with(&sender, IBV_WC_RNR_RETRY_EXC_ERR);
    CHECK(now_ms() - start >= 1966);
    expect(&receiver);
    EQUAL(ibv_poll_cq(receiver.q.cq, 1, &(struct ibv_wc){0}), 0);
    EQUAL(state_of(receiver.qp), IBV_QPS_RTS);
    CHECK(!readable(receiver.q.context->async_fd, 0) && !readable(sender.q.context->async_fd, 0));
}

TEST(retries_run_out_on_an_absent_peer_but_not_before_the_floor)
{
    struct side patient = make_side(), hasty = make_side(), absent = make_side();
    to_rts(&patient, &absent, 0, 0);
    post(&patient, NULL);
    chosen.timeout = 1;
    to_rts(&hasty, &absent, 0, 0);
    long start = now_ms();
    post(&hasty, NULL);
    ends_with(&hasty, IBV_WC_RETRY_EXC_ERR);
    CHECK(now_ms() - start >= 4000);
    /* A timeout of 0 means for ever. */
    expect(&absent);
    to_rts(&absent, &patient, 0, 0);
    arrives(&patient, &absent);
}

TEST(a_read_passes_any_amount_that_waits_for_a_receive)
{
    enum { SIZE = 24 << 20 };
    struct side sender = make_side(), receiver = make_side();
    enlarge(&sender.q, SIZE);
    enlarge(&receiver.q, SIZE);
    for (int i = 0; i < SIZE; i++)
        sender.q.buffer[i] = i % 251;
    join(&sender, &receiver);
    send_bytes(&sender, SIZE);
    await_stat("\"held_sends\": *1");
    for (int i = 0; i < 100; i++) {
        post(&receiver, &sender);
        ends_with(&receiver, IBV_WC_SUCCESS);
    }
    expect_into(&receiver, SIZE, receiver.q.mr->lkey);
    ends_with(&receiver, IBV_WC_SUCCESS);
    ends_with(&sender, IBV_WC_SUCCESS);
    OK(memcmp(sender.q.buffer, receiver.q.buffer, SIZE));
}

/* The child answers every message but the last, so that its acknowledgements wait for a ride. */
static void last_message_is_acknowledged(int signal)
{
    enum { ROUNDS = 200 };
    int line[2];
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, line));
    pid_t child = fork_child();
    struct side own = make_side();
    struct ibv_qp far;
    EQUAL(write(line[!child], &own.qp->qp_num, 4), 4);
    EQUAL(read(line[!child], &far.qp_num, 4), 4);
    to_rts(&own, &(struct side){.qp = &far}, 0, 0);
    for (int round = 0; round < ROUNDS; round++) {
        expect(&own);
        if (child == 0) {
            ends_with(&own, IBV_WC_SUCCESS);
            if (round == ROUNDS - 1)
                raise(signal);
        }
        post(&own, NULL);
        ends_with(&own, IBV_WC_SUCCESS);
        if (child && round < ROUNDS - 1)
            ends_with(&own, IBV_WC_SUCCESS);
    }
}

TEST(a_receiver_that_is_killed_has_acknowledged) { last_message_is_acknowledged(SIGKILL); }
TEST(a_receiver_that_is_stopped_has_acknowledged) { last_message_is_acknowledged(SIGSTOP); }

TEST(a_send_that_was_flushed_is_not_delivered_later)
{
    struct side sender = make_side(), receiver = make_side();
    join(&sender, &receiver);
    send_bytes(&sender, 9);
    await_stat("\"held_sends\": *1");
    reincarnate(&sender);
    to_rts(&sender, &receiver, 0, 0);
    send_bytes(&sender, 1);
    send_bytes(&sender, 2);
    await_stat("\"held_sends\": *2");
    expect(&receiver);
    EQUAL(completion(receiver.q.cq).byte_len, 1);
}

TEST(requests_before_a_refused_one_succeed)
{
    struct side sender = make_side(), receiver = make_side();
    expect(&receiver);
    to_rts(&sender, &receiver, 0, 0);
    post(&sender, &receiver);
    post(&sender, NULL);
    request(&sender, (struct ibv_send_wr){.opcode = IBV_WR_RDMA_WRITE}, 8);
    to_rts(&receiver, &sender, 0, 0);
    ends_with(&sender, IBV_WC_SUCCESS);
    ends_with(&sender, IBV_WC_SUCCESS);
    ends_with(&sender, IBV_WC_REM_ACCESS_ERR);
}

static struct side with_lost_peer(void)
{
    struct side sender = make_side(), receiver = make_side();
    join(&sender, &receiver);
    pass(&sender, &receiver);
    OK(ibv_destroy_qp(receiver.qp));
    await_stat("\"state\": *\"closed\"");
    return sender;
}

TEST(a_request_to_a_peer_that_has_left_fails_only_after_a_while)
{
    struct side sender = with_lost_peer();
    long start = now_ms();
    post(&sender, NULL);
    post(&sender, NULL);
    ends_with(&sender, IBV_WC_RETRY_EXC_ERR);
    CHECK(now_ms() - start >= 250);
    ends_with(&sender, IBV_WC_WR_FLUSH_ERR);
}

TEST(the_error_state_ends_that_while)
{
    struct side sender = with_lost_peer();
    post(&sender, NULL);
    OK(ibv_modify_qp(sender.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE));
    EQUAL(ibv_poll_cq(sender.q.cq, 1, &(struct ibv_wc){0}), 1);
}
