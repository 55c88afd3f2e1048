/* What a C program sees of each ordered fault: the right completions and events, each once. */
#include "tasks.h"

/* The device reads its faults when it is opened. */
static void order(const char *faults)
{
    OK(setenv("IWARP_FAULT", faults, 1));
}

static struct ibv_async_event async_event(struct ibv_context *context)
{
    struct ibv_async_event event;
    CHECK(readable(context->async_fd, PATIENCE_MS));
    OK(ibv_get_async_event(context, &event));
    ibv_ack_async_event(&event);
    return event;
}

static void expect_nothing_more(struct end *end)
{
    struct ibv_wc wc;
    EQUAL(ibv_poll_cq(end->q.cq, 1, &wc), 0);
    CHECK(!readable(end->id->channel->fd, 0));
}

static void expect_statuses(struct end *end, const enum ibv_wc_status *statuses, size_t count)
{
    for (size_t i = 0; i < count; i++)
        EQUAL(completion(end->q.cq).status, statuses[i]);
}

#define COMPLETES(end, ...)                                                                \
    do {                                                                                   \
        const enum ibv_wc_status statuses[] = {__VA_ARGS__};                               \
        expect_statuses(end, statuses, COUNT(statuses));                                   \
    } while (0)

TEST(a_reset_is_a_disconnect_with_flushes)
{
    order("reset:after=8B,nth=1");
    struct pair p = connected();
    for (int i = 0; i < 2; i++)
        post_receive(&p.server, BUFFER);
    post_send(&p.client, 8, 0);
    await(p.client.id, RDMA_CM_EVENT_DISCONNECTED);
    await(p.server.id, RDMA_CM_EVENT_DISCONNECTED);
    COMPLETES(&p.client, IBV_WC_SUCCESS);
    COMPLETES(&p.server, IBV_WC_SUCCESS, IBV_WC_WR_FLUSH_ERR);
    EQUAL(state_of(p.client.id->qp), IBV_QPS_ERR);
    expect_nothing_more(&p.client);
    expect_nothing_more(&p.server);
    destroy_pair(&p);
}

TEST(a_rejected_client_may_try_again)
{
    order("reject:nth=1");
    struct rdma_cm_id *listener = listen_on("127.0.0.1");
    struct end client = aimed_at(rdma_get_local_addr(listener));
    post_receive(&client, BUFFER);
    OK(rdma_connect(client.id, NULL));
    EQUAL(await(client.id, RDMA_CM_EVENT_REJECTED), -ECONNREFUSED);
    COMPLETES(&client, IBV_WC_WR_FLUSH_ERR);
    struct pair p = connect_to(listener, "127.0.0.1");
    exchange(&p.client, &p.server);
}

TEST(each_status_has_its_number)
{
    static const struct {
        const char *name;
        enum ibv_wc_status status;
    } all[] = {
#define STATUS(name) {#name, name}
        STATUS(IBV_WC_LOC_LEN_ERR),       STATUS(IBV_WC_LOC_QP_OP_ERR),
        STATUS(IBV_WC_LOC_PROT_ERR),      STATUS(IBV_WC_WR_FLUSH_ERR),
        STATUS(IBV_WC_MW_BIND_ERR),       STATUS(IBV_WC_BAD_RESP_ERR),
        STATUS(IBV_WC_LOC_ACCESS_ERR),    STATUS(IBV_WC_REM_INV_REQ_ERR),
        STATUS(IBV_WC_REM_ACCESS_ERR),    STATUS(IBV_WC_REM_OP_ERR),
        STATUS(IBV_WC_RETRY_EXC_ERR),     STATUS(IBV_WC_RNR_RETRY_EXC_ERR),
        STATUS(IBV_WC_REM_ABORT_ERR),     STATUS(IBV_WC_FATAL_ERR),
        STATUS(IBV_WC_RESP_TIMEOUT_ERR),  STATUS(IBV_WC_GENERAL_ERR),
    };
    for (size_t i = 0; i < COUNT(all); i++) {
        pid_t child = fork_child();
        if (child != 0) {
            expect_success(child);
            continue;
        }
        char fault[80];
        snprintf(fault, sizeof fault, "complete:status=%s,nth=2", all[i].name);
        order(fault);
        struct pair p = connected();
        post_receive(&p.server, BUFFER);
        for (int sends = 0; sends < 3; sends++)
            post_send(&p.client, 8, 0);
        COMPLETES(&p.client, IBV_WC_SUCCESS, all[i].status, IBV_WC_WR_FLUSH_ERR);
        EQUAL(state_of(p.client.id->qp), IBV_QPS_ERR);
        await(p.client.id, RDMA_CM_EVENT_DISCONNECTED);
        await(p.server.id, RDMA_CM_EVENT_DISCONNECTED);
        COMPLETES(&p.server, IBV_WC_SUCCESS);
        expect_nothing_more(&p.client);
        _exit(0);
    }
}

TEST(a_failed_post_names_its_first_request)
{
    order("fail:call=ibv_post_send,nth=1; fail:call=ibv_post_recv,nth=1,errno=EINVAL");
    struct pair p = connected();
    struct ibv_send_wr *bad_send, send = {.opcode = IBV_WR_SEND};
    struct ibv_recv_wr *bad_receive, receive = {0};
    EQUAL(ibv_post_send(p.client.id->qp, &send, &bad_send), ENOMEM);
    EQUAL(ibv_post_recv(p.server.id->qp, &receive, &bad_receive), EINVAL);
    CHECK(bad_send == &send && bad_receive == &receive);
    exchange(&p.client, &p.server);
    expect_nothing_more(&p.client);
}

/* Makes the call until it works, and counts how often it has failed with EPERM. */
static int refusals;
#define PERSIST(has_worked)                                                                \
    while (errno = 0, !(has_worked)) {                                                     \
        EQUAL(errno, EPERM);                                                               \
        refusals++;                                                                        \
    }

static void make_every_call(void)
{
    struct ibv_context *context;
    struct ibv_device_attr device;
    struct ibv_port_attr port;
    union ibv_gid gid;
    struct queues q = {.buffer = calloc(1, BUFFER)};
    struct ibv_srq *srq;
    struct ibv_qp *qp;
    struct ibv_wc wc;
    struct ibv_qp_attr state = {.qp_state = IBV_QPS_INIT};
    struct ibv_recv_wr *bad, receive = {0};
    PERSIST(context = ibv_open_device(ibv_get_device_list(NULL)[0]));
    PERSIST(!ibv_query_device(context, &device));
    PERSIST(!ibv_query_port(context, 1, &port));
    PERSIST(!ibv_query_gid(context, 1, 0, &gid));
    PERSIST(q.pd = ibv_alloc_pd(context));
    PERSIST(q.mr = ibv_reg_mr(q.pd, q.buffer, BUFFER, ALL_ACCESS));
    struct ibv_mw *window;
    PERSIST(window = ibv_alloc_mw(q.pd, IBV_MW_TYPE_2));
    PERSIST(q.channel = ibv_create_comp_channel(context));
    PERSIST(q.cq = ibv_create_cq(context, 1, NULL, q.channel, 0));
    PERSIST(!ibv_resize_cq(q.cq, 8));
    PERSIST(!ibv_req_notify_cq(q.cq, 1));
    PERSIST(ibv_poll_cq(q.cq, 1, &wc) == 0);
    PERSIST(srq = ibv_create_srq(q.pd, &(struct ibv_srq_init_attr){.attr = {1, 1, 0}}));
    PERSIST(!ibv_post_srq_recv(srq, &receive, &bad));
    struct ibv_qp_init_attr attributes = qp_attributes(q.cq);
    PERSIST(qp = ibv_create_qp(q.pd, &attributes));
    PERSIST(!ibv_modify_qp(qp, &state, IBV_QP_STATE));
    PERSIST(!ibv_query_qp(qp, &state, IBV_QP_STATE, &attributes));
    PERSIST(!ibv_post_recv(qp, &receive, &bad));
    PERSIST(!ibv_destroy_qp(qp));
    PERSIST(!ibv_destroy_cq(q.cq));
    OK(ibv_destroy_srq(srq) || ibv_dealloc_mw(window));
    PERSIST(!ibv_dereg_mr(q.mr));
    PERSIST(!ibv_dealloc_pd(q.pd));

    struct rdma_event_channel *channel;
    struct rdma_cm_id *listener, *id;
    PERSIST(channel = rdma_create_event_channel());
    PERSIST(!rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP));
    PERSIST(!rdma_bind_addr(listener, address("127.0.0.1", 0)));
    PERSIST(!rdma_listen(listener, 1));
    id = make_id();
    PERSIST(!rdma_resolve_addr(id, NULL, rdma_get_local_addr(listener), PATIENCE_MS));
    OK(await(id, RDMA_CM_EVENT_ADDR_RESOLVED));
    PERSIST(!rdma_resolve_route(id, PATIENCE_MS));
    OK(await(id, RDMA_CM_EVENT_ROUTE_RESOLVED));
    attributes = qp_attributes(NULL);
    PERSIST(!rdma_create_qp(id, NULL, &attributes));
    PERSIST(!rdma_connect(id, NULL));
    struct end server = with_qp(next_request(listener));
    PERSIST(!rdma_accept(server.id, NULL));
    OK(await(id, RDMA_CM_EVENT_ESTABLISHED));
    PERSIST(!rdma_post_send(id, NULL, "", 0, NULL, IBV_SEND_INLINE));
    PERSIST(!rdma_disconnect(id));
}

TEST(each_call_can_fail_and_then_be_repeated)
{
    char calls[] = "ibv_open_device ibv_query_device ibv_query_port ibv_query_gid ibv_alloc_pd "
                   "ibv_dealloc_pd ibv_reg_mr ibv_dereg_mr ibv_alloc_mw ibv_create_comp_channel "
                   "ibv_create_cq ibv_resize_cq ibv_destroy_cq ibv_req_notify_cq ibv_poll_cq "
                   "ibv_create_srq ibv_create_qp ibv_modify_qp ibv_query_qp ibv_destroy_qp "
                   "ibv_post_send ibv_post_recv ibv_post_srq_recv rdma_create_event_channel "
                   "rdma_create_id rdma_bind_addr rdma_resolve_addr rdma_resolve_route "
                   "rdma_create_qp rdma_listen rdma_connect rdma_accept rdma_disconnect";
    for (char *call = strtok(calls, " "); call; call = strtok(NULL, " ")) {
        pid_t child = fork_child();
        if (child == 0) {
            char fault[80];
            snprintf(fault, sizeof fault, "fail:call=%s,nth=1,errno=EPERM", call);
            order(fault);
            make_every_call();
            _exit(refusals != 1);
        }
        if (status_of(child) != 0)
            FAIL("%s did not fail just once", call);
    }
}

TEST(a_fatal_error_removes_the_device)
{
    order("device-fatal:after=8B");
    struct ibv_context *other = open_device();
    struct pair p = connected();
    post_receive(&p.client, BUFFER);
    OK(rdma_post_write(p.client.id, NULL, p.client.q.buffer, 8, p.client.q.mr, 0,
                       (uintptr_t)p.server.q.buffer, p.server.q.mr->rkey));
    EQUAL(async_event(other).event_type, IBV_EVENT_DEVICE_FATAL);
    EQUAL(async_event(p.client.id->verbs).event_type, IBV_EVENT_DEVICE_FATAL);
    await(p.client.id, RDMA_CM_EVENT_DEVICE_REMOVAL);
    await(p.listener, RDMA_CM_EVENT_DEVICE_REMOVAL);
    await(p.server.id, RDMA_CM_EVENT_DEVICE_REMOVAL);
    COMPLETES(&p.client, IBV_WC_SUCCESS, IBV_WC_WR_FLUSH_ERR);
    post_send(&p.client, 8, 0);
    COMPLETES(&p.client, IBV_WC_WR_FLUSH_ERR);
    FAILS(ibv_alloc_pd(other), NULL, EIO);
    expect_nothing_more(&p.client);
    CHECK(!readable(other->async_fd, 0) && !readable(p.client.id->verbs->async_fd, 0));
    destroy_pair(&p);
    OK(ibv_close_device(other));
}

static enum ibv_port_state port_state(struct ibv_context *context)
{
    struct ibv_port_attr port;
    OK(ibv_query_port(context, 1, &port));
    return port.state;
}

TEST(a_port_that_stays_down_ends_its_connections)
{
    OK(setenv("IWARP_DEAD_PEER_TIMEOUT", "1s", 1));
    order("port-down:after=1B");
    struct pair p = connected();
    EQUAL(port_state(p.client.id->verbs), IBV_PORT_ACTIVE);
    post_receive(&p.client, BUFFER);
    post_send(&p.client, 8, 0);
    struct ibv_async_event event = async_event(p.client.id->verbs);
    CHECK(event.event_type == IBV_EVENT_PORT_ERR && event.element.port_num == 1);
    EQUAL(port_state(p.client.id->verbs), IBV_PORT_DOWN);
    await(p.client.id, RDMA_CM_EVENT_DISCONNECTED);
    COMPLETES(&p.client, IBV_WC_SUCCESS, IBV_WC_WR_FLUSH_ERR);
    struct end late = aimed_at(rdma_get_local_addr(p.listener));
    OK(rdma_connect(late.id, NULL));
    EQUAL(await(late.id, RDMA_CM_EVENT_UNREACHABLE), -ETIMEDOUT);
}

TEST(a_port_comes_back)
{
    order("port-down:for=100ms");
    struct ibv_context *context = open_device();
    EQUAL(async_event(context).event_type, IBV_EVENT_PORT_ERR);
    struct pair p = connected();
    EQUAL(async_event(context).event_type, IBV_EVENT_PORT_ACTIVE);
    EQUAL(port_state(context), IBV_PORT_ACTIVE);
    exchange(&p.client, &p.server);
    CHECK(!readable(context->async_fd, 0));
}

TEST(a_child_counts_anew)
{
    order("fail:call=ibv_alloc_pd,nth=2");
    struct ibv_context *context = open_device();
    CHECK(ibv_alloc_pd(context));
    pid_t child = fork_child();
    if (child == 0) {
        context = open_device();
        _exit(!ibv_alloc_pd(context) || ibv_alloc_pd(context));
    }
    expect_success(child);
    FAILS(ibv_alloc_pd(context), NULL, ENOMEM);
}

TEST(a_wrong_fault_keeps_the_device_shut)
{
    order("explode");
    FAILS(ibv_open_device(ibv_get_device_list(NULL)[0]), NULL, EINVAL);
}
