/* Verbs objects: what the manual pages promise of good and bad arguments. */
#include "fixture.h"

#include <sys/mman.h>

TEST(device_and_port)
{
    int count;
    struct ibv_device **devices = ibv_get_device_list(&count);
    CHECK(count == 1 && !devices[1]);
    EQUAL(devices[0]->transport_type, IBV_TRANSPORT_IWARP);
    EQUAL(devices[0]->node_type, IBV_NODE_RNIC);

    struct ibv_context *context = open_device();
    struct ibv_device_attr device;
    struct ibv_device_attr_ex extended;
    struct ibv_port_attr port;
    union ibv_gid gid;
    OK(ibv_query_device(context, &device));
    OK(ibv_query_device_ex(context, NULL, &extended));
    EQUAL(device.node_guid, ibv_get_device_guid(context->device));
    EQUAL(extended.orig_attr.max_qp_wr, device.max_qp_wr);
    OK(ibv_query_port(context, 1, &port));
    EQUAL(port.state, IBV_PORT_ACTIVE);
    EQUAL(port.link_layer, IBV_LINK_LAYER_ETHERNET);
    EQUAL(ibv_query_port(context, 0, &port), EINVAL);
    EQUAL(ibv_query_port(context, 2, &port), EINVAL);
    OK(ibv_query_gid(context, 1, 0, &gid));
    FAILS(ibv_query_gid(context, 1, 1, &gid), -1, EINVAL);
    OK(ibv_close_device(context));
}

TEST(limits_are_true)
{
    struct queues q = make_queues(open_device());
    struct ibv_device_attr device;
    OK(ibv_query_device(q.context, &device));
    FAILS(ibv_create_cq(q.context, 0, NULL, NULL, 0), NULL, EINVAL);
    FAILS(ibv_create_cq(q.context, -1, NULL, NULL, 0), NULL, EINVAL);
    FAILS(ibv_create_cq(q.context, device.max_cqe + 1, NULL, NULL, 0), NULL, EINVAL);
    FAILS(ibv_create_cq(q.context, 1, NULL, NULL, q.context->num_comp_vectors), NULL, EINVAL);
    CHECK(ibv_create_cq(q.context, device.max_cqe, NULL, NULL, 0));

    struct ibv_qp_init_attr asked = qp_attributes(q.cq);
    asked.cap.max_send_wr = asked.cap.max_recv_wr = device.max_qp_wr;
    asked.cap.max_send_sge = asked.cap.max_recv_sge = device.max_sge;
    CHECK(ibv_create_qp(q.pd, &asked));
    uint32_t *sizes[] = {&asked.cap.max_send_wr, &asked.cap.max_recv_wr, &asked.cap.max_send_sge,
                         &asked.cap.max_recv_sge};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        ++*sizes[i];
        FAILS(ibv_create_qp(q.pd, &asked), NULL, EINVAL);
        --*sizes[i];
    }
}

TEST(registration)
{
    struct queues q = make_queues(open_device());
    FAILS(ibv_reg_mr(q.pd, q.buffer, BUFFER, IBV_ACCESS_REMOTE_WRITE), NULL, EINVAL);
    FAILS(ibv_reg_mr(q.pd, q.buffer, BUFFER, IBV_ACCESS_REMOTE_ATOMIC), NULL, EINVAL);
    FAILS(ibv_reg_mr(q.pd, q.buffer, SIZE_MAX, 0), NULL, EINVAL);
    CHECK(ibv_reg_mr(q.pd, q.buffer, BUFFER, IBV_ACCESS_RELAXED_ORDERING));

    void *page = mmap(NULL, BUFFER, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    FAILS(ibv_reg_mr(q.pd, page, BUFFER, IBV_ACCESS_LOCAL_WRITE), NULL, EFAULT);
    OK(ibv_dereg_mr(ibv_reg_mr(q.pd, page, BUFFER, IBV_ACCESS_REMOTE_READ)));
    OK(munmap(page, BUFFER));
    FAILS(ibv_reg_mr(q.pd, page, BUFFER, 0), NULL, EFAULT);
}

TEST(wrong_order_of_destruction)
{
    struct queues q = make_queues(open_device());
    struct ibv_qp_init_attr asked = qp_attributes(q.cq);
    CHECK(asked.srq = ibv_create_srq(q.pd, &(struct ibv_srq_init_attr){.attr = {DEPTH, 1, 0}}));
    struct ibv_qp *qp = ibv_create_qp(q.pd, &asked);
    CHECK(qp);
    EQUAL(ibv_destroy_cq(q.cq), EBUSY);
    EQUAL(ibv_destroy_srq(asked.srq), EBUSY);
    EQUAL(ibv_dealloc_pd(q.pd), EBUSY);
    OK(ibv_destroy_qp(qp));
    EQUAL(ibv_destroy_comp_channel(q.channel), EBUSY);
    OK(ibv_destroy_cq(q.cq));
    OK(ibv_destroy_comp_channel(q.channel));
    OK(ibv_destroy_srq(asked.srq));
    EQUAL(ibv_dealloc_pd(q.pd), EBUSY);
    OK(ibv_dereg_mr(q.mr));
    OK(ibv_dealloc_pd(q.pd));
    OK(ibv_close_device(q.context));
}

TEST(a_refused_destruction_loses_nothing)
{
    struct pair p = connected();
    EQUAL(ibv_destroy_cq(p.server.q.cq), EBUSY);
    EQUAL(ibv_dealloc_pd(p.server.q.pd), EBUSY);
    exchange(&p.client, &p.server);
    ibv_ack_cq_events(p.server.q.cq, 5);
    destroy_pair(&p);
}

TEST(queue_pair_states)
{
    struct queues q = make_queues(open_device());
    struct ibv_qp_init_attr asked = qp_attributes(q.cq);
    struct ibv_qp *qp = ibv_create_qp(q.pd, &asked);
    struct ibv_recv_wr receive = {.wr_id = 7}, *bad = NULL;
    int to_init = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
    EQUAL(state_of(qp), IBV_QPS_INIT);
    OK(ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RESET}, IBV_QP_STATE));
    EQUAL(state_of(qp), IBV_QPS_RESET);
    EQUAL(ibv_post_recv(qp, &receive, &bad), EINVAL);
    CHECK(bad == &receive);
    EQUAL(ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTS}, IBV_QP_STATE), EINVAL);
    struct ibv_qp_attr init = {.qp_state = IBV_QPS_INIT, .port_num = 2};
    EQUAL(ibv_modify_qp(qp, &init, to_init), EINVAL);
    EQUAL(state_of(qp), IBV_QPS_RESET);

    init.port_num = 1;
    for (int life = 0; life < 2; life++) {
        OK(ibv_modify_qp(qp, &init, to_init));
        EQUAL(qp->state, IBV_QPS_INIT);
        OK(ibv_post_recv(qp, &receive, &bad));
        OK(ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE));
        EQUAL(state_of(qp), IBV_QPS_ERR);
        struct ibv_wc wc = completion(q.cq);
        CHECK(wc.status == IBV_WC_WR_FLUSH_ERR && wc.wr_id == 7);
        OK(ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RESET}, IBV_QP_STATE));
    }
}

/* Functions that the headers define inline follow the pointer themselves, and are left out. */
TEST(null_verbs_arguments)
{
    struct queues q = make_queues(open_device());
    struct ibv_qp_init_attr no_queues = qp_attributes(NULL), asked = qp_attributes(q.cq);
    struct ibv_qp *qp = ibv_create_qp(q.pd, &asked);
    FAILS(ibv_open_device(NULL), NULL, EINVAL);
    FAILS(ibv_close_device(NULL), -1, EINVAL);
    FAILS(ibv_alloc_pd(NULL), NULL, EINVAL);
    FAILS(ibv_reg_mr(NULL, q.buffer, 1, 0), NULL, EINVAL);
    CHECK(!ibv_reg_mr(q.pd, NULL, 1, 0));
    FAILS(ibv_create_comp_channel(NULL), NULL, EINVAL);
    FAILS(ibv_create_cq(NULL, 1, NULL, NULL, 0), NULL, EINVAL);
    FAILS(ibv_create_qp(NULL, &asked), NULL, EINVAL);
    FAILS(ibv_create_qp(q.pd, NULL), NULL, EINVAL);
    FAILS(ibv_create_qp(q.pd, &no_queues), NULL, EINVAL);
    FAILS(ibv_create_srq(q.pd, NULL), NULL, EINVAL);
    FAILS(ibv_query_gid(q.context, 1, 0, NULL), -1, EINVAL);
    FAILS(ibv_get_cq_event(q.channel, NULL, NULL), -1, EINVAL);
    FAILS(ibv_get_async_event(q.context, NULL), -1, EINVAL);
    EQUAL(ibv_query_device(q.context, NULL), EINVAL);
    EQUAL(ibv_modify_qp(qp, NULL, IBV_QP_STATE), EINVAL);
    EQUAL(ibv_query_qp(qp, NULL, 0, NULL), EINVAL);
    EQUAL(ibv_resize_cq(NULL, 1), EINVAL);
    EQUAL(ibv_destroy_qp(NULL), EINVAL);
    EQUAL(ibv_destroy_srq(NULL), EINVAL);
    EQUAL(ibv_destroy_cq(NULL), EINVAL);
    EQUAL(ibv_destroy_comp_channel(NULL), EINVAL);
    EQUAL(ibv_dereg_mr(NULL), EINVAL);
    EQUAL(ibv_dealloc_pd(NULL), EINVAL);
    CHECK(ibv_poll_cq(q.cq, 1, NULL) < 0);
    CHECK(!ibv_get_device_name(NULL));
    ibv_ack_cq_events(NULL, 1);
    ibv_ack_async_event(NULL);
    ibv_free_device_list(NULL);
}

TEST(null_cm_arguments)
{
    struct rdma_cm_id *id = make_id(), *out;
    struct rdma_cm_event *event;
    FAILS(rdma_create_id(id->channel, NULL, NULL, RDMA_PS_TCP), -1, EINVAL);
    FAILS(rdma_create_ep(&out, NULL, NULL, NULL), -1, EINVAL);
    FAILS(rdma_bind_addr(id, NULL), -1, EINVAL);
    FAILS(rdma_resolve_addr(id, NULL, NULL, 1), -1, EINVAL);
    FAILS(rdma_resolve_route(NULL, 1), -1, EINVAL);
    FAILS(rdma_create_qp(id, NULL, NULL), -1, EINVAL);
    FAILS(rdma_listen(NULL, 1), -1, EINVAL);
    FAILS(rdma_connect(NULL, NULL), -1, EINVAL);
    FAILS(rdma_accept(NULL, NULL), -1, EINVAL);
    FAILS(rdma_reject(NULL, NULL, 0), -1, EINVAL);
    FAILS(rdma_disconnect(NULL), -1, EINVAL);
    FAILS(rdma_migrate_id(NULL, NULL), -1, EINVAL);
    FAILS(rdma_get_request(NULL, &out), -1, EINVAL);
    FAILS(rdma_get_cm_event(NULL, &event), -1, EINVAL);
    FAILS(rdma_get_cm_event(id->channel, NULL), -1, EINVAL);
    FAILS(rdma_ack_cm_event(NULL), -1, EINVAL);
    FAILS(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, NULL, 1), -1, EINVAL);
    FAILS(rdma_destroy_id(NULL), -1, EINVAL);
    CHECK(rdma_getaddrinfo("127.0.0.1", "7", NULL, NULL) != 0);
    rdma_destroy_qp(NULL);
    rdma_destroy_ep(NULL);
    rdma_destroy_event_channel(NULL);
    rdma_freeaddrinfo(NULL);
    rdma_free_devices(NULL);
}
