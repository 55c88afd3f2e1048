/* UD queue pairs, under --mimic roce. */
#include "direct.h"

enum { QKEY = 0x1234, GRH = 40, MTU = 4096, HEADER = 64 };

static void step(struct ibv_qp *qp, enum ibv_qp_state state)
{
    struct ibv_qp_attr to = {.qp_state = state, .port_num = 1, .qkey = QKEY};
    int first = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY;
    OK(ibv_modify_qp(qp, &to, IBV_QP_STATE | (state == IBV_QPS_INIT ? first : 0)));
}

static struct side ud_side_with(struct queues q, struct ibv_srq *srq)
{
    if (!srq)
        enlarge(&q, 2 * MTU);
    struct ibv_qp_init_attr attributes = qp_attributes(q.cq);
    attributes.qp_type = IBV_QPT_UD;
    attributes.srq = srq;
    struct side side = {q, ibv_create_qp(q.pd, &attributes)};
    CHECK(side.qp);
    for (int state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
        step(side.qp, state);
    return side;
}

static struct side ud_side(void)
{
    return ud_side_with(make_queues(open_device()), NULL);
}

/* A request that leads from `from` to `to`. */
static struct ibv_send_wr datagram(struct side *from, struct side *to)
{
    choose_gid(from, 3);
    struct ibv_ah *ah = ibv_create_ah(from->q.pd, &chosen.ah_attr);
    CHECK(ah);
    return (struct ibv_send_wr){.opcode = IBV_WR_SEND, .wr.ud = {ah, to->qp->qp_num, QKEY}};
}

static int try_send(struct side *from, struct ibv_send_wr wr, uint32_t length)
{
    struct ibv_sge sge = {(uintptr_t)from->q.buffer, length, from->q.mr->lkey};
    struct ibv_send_wr *bad;
    wr.sg_list = &sge;
    wr.num_sge = 1;
    return ibv_post_send(from->qp, &wr, &bad);
}

static void send_one(struct side *from, struct ibv_send_wr wr, uint32_t length)
{
    OK(try_send(from, wr, length));
    EQUAL(completion(from->q.cq).status, IBV_WC_SUCCESS);
}

static void make_room(struct side *side, uint32_t length)
{
    struct ibv_sge sge = {(uintptr_t)side->q.buffer, GRH + length, side->q.mr->lkey};
    struct ibv_recv_wr *bad, wr = {.sg_list = &sge, .num_sge = 1};
    OK(side->qp->srq ? ibv_post_srq_recv(side->qp->srq, &wr, &bad) : ibv_post_recv(side->qp, &wr, &bad));
}

static struct ibv_wc received(struct side *side, uint32_t length)
{
    struct ibv_wc wc = completion(side->q.cq);
    CHECK(wc.status == IBV_WC_SUCCESS && wc.opcode == IBV_WC_RECV && wc.wc_flags & IBV_WC_GRH);
    EQUAL(wc.byte_len, GRH + length);
    return wc;
}

TEST(a_datagram_comes_behind_a_grh_that_leads_back)
{
    struct side client = ud_side(), server = ud_side();
    EQUAL(client.q.context->device->transport_type, IBV_TRANSPORT_IB);
    for (int i = 0; i < MTU; i++)
        client.q.buffer[i] = i % 251;
    chosen.ah_attr.grh.flow_label = 0x12345;
    chosen.ah_attr.grh.traffic_class = 0x67;
    struct ibv_send_wr wr = datagram(&client, &server);
    wr.opcode = IBV_WR_SEND_WITH_IMM;
    wr.imm_data = htonl(7);
    make_room(&server, MTU);
    send_one(&client, wr, MTU);
    struct ibv_wc wc = received(&server, MTU);
    CHECK(wc.src_qp == client.qp->qp_num && wc.wc_flags & IBV_WC_WITH_IMM && ntohl(wc.imm_data) == 7);
    OK(memcmp(server.q.buffer + GRH, client.q.buffer, MTU));
    struct ibv_grh *grh = (struct ibv_grh *)server.q.buffer;
    EQUAL(ntohl(grh->version_tclass_flow), 0x66712345);
    OK(memcmp(&grh->sgid, &chosen.ah_attr.grh.dgid, 16) | memcmp(&grh->dgid, &grh->sgid, 16));

    /* A Q_Key with its top bit set stands for the sender's own. */
    wr = (struct ibv_send_wr){.opcode = IBV_WR_SEND, .wr.ud = {NULL, wc.src_qp, 1u << 31}};
    CHECK(wr.wr.ud.ah = ibv_create_ah_from_wc(server.q.pd, &wc, grh, 1));
    make_room(&client, 0);
    send_one(&server, wr, 0);
    EQUAL(received(&client, 0).wc_flags, IBV_WC_GRH);
    OK(ibv_destroy_ah(wr.wr.ud.ah));
}

TEST(what_does_not_belong_is_dropped_and_counted)
{
    struct side client = ud_side(), server = ud_side();
    struct ibv_send_wr wr = datagram(&client, &server), foreign = wr;
    send_one(&client, wr, 1);
    await_stat("\"no_receive\": *1");
    make_room(&server, 8);
    foreign.wr.ud.remote_qkey++;
    send_one(&client, foreign, 2);
    send_one(&client, wr, 9);
    /* Straight to its socket: noise, half a header, and more than the MTU. */
    static char bytes[HEADER + MTU + 1] = "iwd1\0\0\x10\x01";
    int udp = socket(AF_INET, SOCK_DGRAM, 0), lengths[] = {0, HEADER / 2, sizeof bytes};
    struct sockaddr *port = address("127.0.0.1", htons(server.qp->qp_num >> 8));
    for (size_t i = 0; i < COUNT(lengths); i++)
        EQUAL(sendto(udp, bytes, lengths[i], 0, port, sizeof(struct sockaddr_in)), lengths[i]);
    send_one(&client, wr, 8);
    received(&server, 8);
    await_stat("\"malformed\": *3, *\"stray\": *1, *\"too_long\": *1, *\"no_receive\": *1");
}

TEST(only_a_send_within_the_mtu_can_be_posted)
{
    struct side side = ud_side();
    struct ibv_send_wr wr = datagram(&side, &side), write = wr, nowhere = wr;
    write.opcode = IBV_WR_RDMA_WRITE;
    nowhere.wr.ud.ah = NULL;
    EQUAL(try_send(&side, wr, MTU + 1), EINVAL);
    EQUAL(try_send(&side, write, 1), EINVAL);
    EQUAL(try_send(&side, nowhere, 1), EINVAL);
    step(side.qp, IBV_QPS_RESET);
    EQUAL(try_send(&side, wr, 1), EINVAL);
}

TEST(an_error_flushes_and_a_reset_revives)
{
    struct side client = ud_side(), server = ud_side();
    make_room(&server, 8);
    step(server.qp, IBV_QPS_ERR);
    EQUAL(completion(server.q.cq).status, IBV_WC_WR_FLUSH_ERR);
    for (int state = IBV_QPS_RESET; state <= IBV_QPS_RTS; state++)
        step(server.qp, state);
    make_room(&server, 8);
    send_one(&client, datagram(&client, &server), 8);
    received(&server, 8);
}

TEST(a_sleeper_on_a_shared_queue_is_woken)
{
    struct queues q = make_queues(open_device());
    struct ibv_srq *srq = ibv_create_srq(q.pd, &(struct ibv_srq_init_attr){.attr = {DEPTH, 1, 0}});
    struct side client = ud_side(), server = ud_side_with(q, srq);
    make_room(&server, 8);
    /* What is too long for it leaves the receive to the other queue pairs. */
    struct side other = ud_side_with(q, srq);
    send_one(&client, datagram(&client, &other), 9);
    await_stat("\"too_long\": *1");
    OK(ibv_req_notify_cq(server.q.cq, 1));
    struct ibv_send_wr wr = datagram(&client, &server);
    wr.send_flags = IBV_SEND_SOLICITED;
    send_one(&client, wr, 8);
    CHECK(readable(server.q.channel->fd, PATIENCE_MS));
    received(&server, 8);
}

TEST(an_identifier_learns_the_servers_queue_pair)
{
    struct rdma_event_channel *channel = rdma_create_event_channel();
    struct rdma_cm_id *listener, *id;
    OK(rdma_create_id(channel, &listener, NULL, RDMA_PS_UDP) | rdma_create_id(channel, &id, NULL, RDMA_PS_UDP));
    OK(rdma_bind_addr(listener, address("127.0.0.1", 0)) | rdma_listen(listener, 1));
    OK(rdma_resolve_addr(id, NULL, rdma_get_local_addr(listener), PATIENCE_MS));
    await(id, RDMA_CM_EVENT_ADDR_RESOLVED);
    OK(rdma_resolve_route(id, PATIENCE_MS));
    await(id, RDMA_CM_EVENT_ROUTE_RESOLVED);
    OK(rdma_connect(id, &(struct rdma_conn_param){.private_data = "ask", .private_data_len = 4}));

    struct rdma_cm_event *event = next_event(channel, RDMA_CM_EVENT_CONNECT_REQUEST);
    OK(strcmp(event->param.ud.private_data, "ask"));
    struct side server = {make_queues(event->id->verbs), NULL}, client = ud_side();
    struct ibv_qp_init_attr attributes = qp_attributes(server.q.cq);
    attributes.qp_type = IBV_QPT_UD;
    OK(rdma_create_qp(event->id, server.q.pd, &attributes));
    server.qp = event->id->qp;
    make_room(&server, 8);
    OK(rdma_accept(event->id, &(struct rdma_conn_param){.private_data = "here", .private_data_len = 5}));

    struct rdma_ud_param *answer = &next_event(channel, RDMA_CM_EVENT_ESTABLISHED)->param.ud;
    CHECK(answer->qkey == RDMA_UDP_QKEY && !strcmp(answer->private_data, "here"));
    struct ibv_ah *ah = ibv_create_ah(client.q.pd, &answer->ah_attr);
    send_one(&client, (struct ibv_send_wr){.opcode = IBV_WR_SEND, .wr.ud = {ah, answer->qp_num, answer->qkey}}, 8);
    received(&server, 8);
    CHECK(!readable(channel->fd, 0));

    struct end stranger = aimed_at(rdma_get_local_addr(listener));
    OK(rdma_connect(stranger.id, NULL));
    await(stranger.id, RDMA_CM_EVENT_REJECTED);
}
