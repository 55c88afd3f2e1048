/* How queue pairs find each other by ibv_modify_qp. */
#include "direct.h"

#include <sys/resource.h>

static int listening_ports(void)
{
    int count = 0;
    DIR *descriptors = opendir("/proc/self/fd");
    CHECK(descriptors);
    for (struct dirent *entry; (entry = readdir(descriptors));) {
        int listens = 0, family = 0;
        socklen_t len = sizeof listens;
        getsockopt(atoi(entry->d_name), SOL_SOCKET, SO_DOMAIN, &family, &len);
        getsockopt(atoi(entry->d_name), SOL_SOCKET, SO_ACCEPTCONN, &listens, &len);
        count += listens && family != AF_UNIX;
    }
    closedir(descriptors);
    return count;
}

TEST(either_side_may_be_first_and_the_other_stay_in_rtr)
{
    for (int first = 0; first < 2; first++) {
        struct side sides[] = {make_side(), make_side()};
        struct side *sender = &sides[first], *receiver = &sides[!first];
        to_rts(sender, receiver, 5, 6);
        post(sender, NULL);
        expect(receiver);
        to_rtr(receiver, sender->qp->qp_num, 5);
        arrives(sender, receiver);
        EQUAL(state_of(receiver->qp), IBV_QPS_RTR);
    }
}

TEST(a_queue_pair_may_be_its_own_peer)
{
    struct side own = make_side();
    to_rts(&own, &own, 1, 1);
    pass(&own, &own);
    post(&own, &own);
    EQUAL(completion(own.q.cq).status, IBV_WC_SUCCESS);
    OK(memcmp(own.q.buffer, &own.qp->qp_num, 4));
    EQUAL(listening_ports(), 0);
}

TEST(one_forgotten_region_does_not_keep_the_domain_busy)
{
    struct side side = make_side();
    to_rts(&side, &side, 1, 1);
    struct ibv_mr *second = ibv_reg_mr(side.q.pd, side.q.buffer, 8, 0);
    CHECK(second);
    OK(ibv_dereg_mr(side.q.mr));
    EQUAL(ibv_dealloc_pd(side.q.pd), EBUSY);
    OK(ibv_destroy_qp(side.qp));
    CHECK(side.q.mr = ibv_reg_mr(side.q.pd, side.q.buffer, 8, 0));
    EQUAL(ibv_dealloc_pd(side.q.pd), EBUSY);
    OK(ibv_dereg_mr(side.q.mr));
    OK(ibv_dealloc_pd(side.q.pd));
    OK(ibv_dereg_mr(second));
}

TEST(thousands_connect)
{
    enum { PAIRS = 2000 };
    struct rlimit files;
    OK(getrlimit(RLIMIT_NOFILE, &files));
    /* The usual soft limit, which queue pairs on an adapter do not count towards. */
    files.rlim_cur = 1024;
    OK(setrlimit(RLIMIT_NOFILE, &files));
    static struct side near[PAIRS], far[PAIRS];
    struct queues ours = make_queues(open_device()), theirs = make_queues(open_device());
    for (int i = 0; i < PAIRS; i++) {
        near[i] = side_on(ours, ALL_ACCESS);
        far[PAIRS - 1 - i] = side_on(theirs, ALL_ACCESS);
    }
    for (int i = 0; i < PAIRS; i++)
        to_rts(&near[i], &far[i], i, i + 1);
    for (int i = 0; i < PAIRS; i++)
        to_rts(&far[i], &near[i], i + 1, i);
    for (int i = 0; i < PAIRS; i++)
        pass(&near[i], &far[i]);
    for (int i = 0; i < PAIRS; i++)
        OK(ibv_destroy_qp(near[i].qp) | ibv_destroy_qp(far[i].qp));
    EQUAL(listening_ports(), 0);
}

TEST(only_the_named_peer_is_accepted)
{
    OK(setenv("IWARP_DEAD_PEER_TIMEOUT", "1s", 1));
    struct side stranger = make_side(), peer = make_side(), target = make_side();
    expect(&target);
    to_rts(&target, &peer, 2, 1);
    to_rts(&stranger, &target, 1, 2);
    post(&stranger, NULL);
    EQUAL(completion(stranger.q.cq).status, IBV_WC_RETRY_EXC_ERR);
    to_rts(&peer, &target, 1, 2);
    post(&peer, NULL);
    arrives(&peer, &target);
}

TEST(a_connection_for_an_earlier_incarnation_is_refused)
{
    OK(setenv("IWARP_DEAD_PEER_TIMEOUT", "1s", 1));
    struct side dialer = make_side(), target = make_side();
    to_rts(&target, &dialer, 100, 1);
    reincarnate(&target);
    to_rts(&target, &dialer, 200, 1);
    expect(&target);
    to_rts(&dialer, &target, 1, 100);
    post(&dialer, NULL);
    EQUAL(completion(dialer.q.cq).status, IBV_WC_RETRY_EXC_ERR);

    reincarnate(&dialer);
    to_rts(&dialer, &target, 1, 200);
    post(&dialer, NULL);
    arrives(&dialer, &target);
}

TEST(both_sides_can_be_reset_and_connected_again)
{
    struct side low = make_side(), high = make_side();
    for (int round = 0; round < 4; round++) {
        struct side *early = round % 2 ? &low : &high, *late = round % 2 ? &high : &low;
        reincarnate(early);
        to_rts(early, late, round, round);
        reincarnate(late);
        to_rts(late, early, round, round);
        pass(&low, &high);
        pass(&high, &low);
    }
}

TEST(a_reset_may_come_at_any_point_of_connecting)
{
    struct side sides[] = {make_side(), make_side()};
    unsigned seed = 1;
    for (int round = 0; round < 400; round++) {
        struct side *early = &sides[rand_r(&seed) % 2], *late = early == sides ? sides + 1 : sides;
        reincarnate(early);
        reincarnate(late);
        join(early, late);
        for (int pause = rand_r(&seed) % 200; pause > 0; pause--)
            sched_yield();
        if (rand_r(&seed) % 3 == 0)
            pass(early, late);
    }
}

TEST(one_side_may_start_again_if_nothing_has_passed)
{
    for (int first = 0; first < 2; first++) {
        struct side sides[] = {make_side(), make_side()};
        struct side *stays = &sides[first], *resets = &sides[!first];
        join(stays, resets);
        /* With no receive there, this waits on a connection that is about to end. */
        post(stays, NULL);
        await_stat("\"held_sends\": *1");
        reincarnate(resets);
        expect(resets);
        to_rts(resets, stays, 0, 0);
        arrives(stays, resets);
    }
}

TEST(a_lost_peer_shows_only_when_a_request_needs_it)
{
    struct side stays = make_side(), leaves = make_side();
    to_rts(&stays, &leaves, 0, 0);
    to_rts(&leaves, &stays, 0, 0);
    pass(&leaves, &stays);
    expect(&stays);
    int before = entries("/proc/self/fd");
    OK(ibv_destroy_qp(leaves.qp));
    struct ibv_wc wc;
    while (entries("/proc/self/fd") > before - 2)
        EQUAL(ibv_poll_cq(stays.q.cq, 1, &wc), 0);
    EQUAL(state_of(stays.qp), IBV_QPS_RTS);
    post(&stays, NULL);
    EQUAL(completion(stays.q.cq).status, IBV_WC_RETRY_EXC_ERR);
    EQUAL(completion(stays.q.cq).status, IBV_WC_WR_FLUSH_ERR);
    EQUAL(state_of(stays.qp), IBV_QPS_ERR);
}

TEST(a_request_does_not_wait_for_ever_for_the_peer)
{
    OK(setenv("IWARP_DEAD_PEER_TIMEOUT", "50ms", 1));
    struct side sides[] = {make_side(), make_side(), make_side()};
    for (int i = 0; i < 3; i += 2) {
        to_rts(&sides[i], &sides[1], 0, 0);
        post(&sides[i], NULL);
        EQUAL(completion(sides[i].q.cq).status, IBV_WC_RETRY_EXC_ERR);
    }
}

TEST(the_access_flags_of_the_queue_pair_count)
{
    struct side reader = make_side();
    struct side closed = side_on(make_queues(open_device()), IBV_ACCESS_REMOTE_WRITE);
    to_rts(&reader, &closed, 0, 0);
    to_rts(&closed, &reader, 0, 0);
    post(&reader, &closed);
    EQUAL(completion(reader.q.cq).status, IBV_WC_REM_ACCESS_ERR);
}

TEST(rdma_cm_listens_on_no_extra_port)
{
    struct pair p = connected();
    make_side();
    exchange(&p.client, &p.server);
    EQUAL(listening_ports(), 1);
}

TEST(a_write_completes_when_it_is_placed_or_refused)
{
    struct side writer = make_side(), target = make_side();
    to_rts(&writer, &target, 0, 0);
    to_rts(&target, &writer, 0, 0);
    struct ibv_sge sge = {(uintptr_t)writer.q.buffer, 1, writer.q.mr->lkey};
    struct ibv_send_wr *bad, wr = {.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE};
    wr.wr.rdma.remote_addr = (uintptr_t)target.q.buffer;
    wr.wr.rdma.rkey = target.q.mr->rkey;
    for (writer.q.buffer[0] = 1; writer.q.buffer[0] < 100; writer.q.buffer[0]++) {
        OK(ibv_post_send(writer.qp, &wr, &bad));
        struct ibv_wc wc = completion(writer.q.cq);
        CHECK(wc.status == IBV_WC_SUCCESS && wc.opcode == IBV_WC_RDMA_WRITE);
        EQUAL(*(volatile char *)target.q.buffer, writer.q.buffer[0]);
    }
    wr.wr.rdma.remote_addr += BUFFER;
    OK(ibv_post_send(writer.qp, &wr, &bad));
    EQUAL(completion(writer.q.cq).status, IBV_WC_REM_ACCESS_ERR);
}
