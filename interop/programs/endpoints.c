/* rdma_cm without an event channel: names, endpoints and calls that wait. */
#include "fixture.h"

static struct rdma_addrinfo *resolve(const char *node, uint16_t port, int flags)
{
    struct rdma_addrinfo *found, hints = {.ai_flags = flags, .ai_port_space = RDMA_PS_TCP};
    char service[8];
    snprintf(service, sizeof service, "%u", ntohs(port));
    OK(rdma_getaddrinfo(node, service, &hints, &found));
    return found;
}

static struct rdma_cm_id *endpoint(const char *node, uint16_t port, int flags)
{
    struct rdma_addrinfo *found = resolve(node, port, flags);
    struct ibv_qp_init_attr attributes = qp_attributes(NULL);
    struct rdma_cm_id *id;
    attributes.cap.max_inline_data = 16;
    OK(rdma_create_ep(&id, found, NULL, &attributes));
    CHECK(attributes.cap.max_inline_data >= 16);
    rdma_freeaddrinfo(found);
    return id;
}

TEST(getaddrinfo_active)
{
    struct rdma_addrinfo *found = resolve("127.0.0.1", htons(7471), 0);
    EQUAL(found->ai_family, AF_INET);
    EQUAL(found->ai_qp_type, IBV_QPT_RC);
    EQUAL(found->ai_port_space, RDMA_PS_TCP);
    EQUAL(found->ai_dst_len, sizeof(struct sockaddr_in));
    OK(memcmp(found->ai_dst_addr, address("127.0.0.1", htons(7471)), found->ai_dst_len));
    rdma_freeaddrinfo(found);
}

TEST(getaddrinfo_passive)
{
    struct rdma_addrinfo *found = resolve("::1", htons(7471), RAI_PASSIVE);
    CHECK((found->ai_flags & RAI_PASSIVE) && !found->ai_dst_addr);
    EQUAL(found->ai_src_len, sizeof(struct sockaddr_in6));
    OK(memcmp(found->ai_src_addr, address("::1", htons(7471)), found->ai_src_len));
    rdma_freeaddrinfo(found);
}

TEST(getaddrinfo_hints)
{
    struct rdma_addrinfo *found, hints = {.ai_flags = RAI_NUMERICHOST};
    OK(rdma_getaddrinfo("127.0.0.1", "7471", NULL, &found));
    CHECK(found->ai_dst_addr);
    EQUAL(rdma_getaddrinfo("localhost", "7471", &hints, &found), EAI_NONAME);
    CHECK(rdma_getaddrinfo(NULL, NULL, NULL, &found) != 0);

    hints.ai_dst_addr = address("127.0.0.1", htons(7471));
    hints.ai_dst_len = sizeof(struct sockaddr_in);
    OK(rdma_getaddrinfo(NULL, NULL, &hints, &found));
    CHECK(found->ai_dst_addr != hints.ai_dst_addr);
    OK(memcmp(found->ai_dst_addr, hints.ai_dst_addr, hints.ai_dst_len));
}

TEST(getaddrinfo_returns_only_what_librdmacm_does)
{
    struct rdma_addrinfo *found, hints = {.ai_flags = RAI_PASSIVE | RAI_NUMERICHOST};
    hints.ai_dst_addr = address("127.0.0.1", htons(7));
    hints.ai_dst_len = sizeof(struct sockaddr_in);
    OK(rdma_getaddrinfo("127.0.0.1", "7471", &hints, &found));
    EQUAL(found->ai_flags, RAI_PASSIVE);
    CHECK(found->ai_src_addr && !found->ai_dst_addr && !found->ai_dst_len);
}

TEST(getaddrinfo_takes_infiniband_as_a_mere_hint)
{
    struct rdma_addrinfo *found, hints = {.ai_family = AF_IB};
    OK(rdma_getaddrinfo("127.0.0.1", "7471", &hints, &found));
    EQUAL(found->ai_family, AF_INET);
}

static void *serve_one(void *listener)
{
    struct rdma_cm_id *id;
    struct ibv_wc wc;
    char text[8] = "";
    OK(rdma_get_request(listener, &id));
    EQUAL(id->event->event, RDMA_CM_EVENT_CONNECT_REQUEST);
    struct ibv_mr *mr = rdma_reg_msgs(id, text, sizeof text);
    CHECK(mr);
    OK(rdma_post_recv(id, NULL, text, sizeof text, mr));
    OK(rdma_accept(id, &(struct rdma_conn_param){.private_data = "yes", .private_data_len = 4}));
    EQUAL(rdma_get_recv_comp(id, &wc), 1);
    EQUAL(wc.status, IBV_WC_SUCCESS);
    OK(strcmp(text, "hello"));
    OK(rdma_disconnect(id));
    OK(rdma_dereg_mr(mr));
    rdma_destroy_ep(id);
    return NULL;
}

static void converse(const char *ip)
{
    struct rdma_cm_id *listener = endpoint(ip, 0, RAI_PASSIVE);
    pthread_t server;
    struct ibv_wc wc;
    OK(rdma_listen(listener, 0));
    OK(pthread_create(&server, NULL, serve_one, listener));
    struct rdma_cm_id *id = endpoint(ip, rdma_get_src_port(listener), 0);
    OK(rdma_connect(id, NULL));
    EQUAL(id->event->event, RDMA_CM_EVENT_ESTABLISHED);
    OK(strcmp(id->event->param.conn.private_data, "yes"));
    OK(rdma_post_send(id, NULL, "hello", 6, NULL, IBV_SEND_INLINE));
    EQUAL(rdma_get_send_comp(id, &wc), 1);
    EQUAL(wc.status, IBV_WC_SUCCESS);
    OK(rdma_disconnect(id));
    OK(pthread_join(server, NULL));
    rdma_destroy_ep(id);
    rdma_destroy_ep(listener);
}

TEST(ipv4) { converse("127.0.0.1"); }
TEST(ipv6) { converse("::1"); }

TEST(refused)
{
    struct rdma_cm_id *deaf = endpoint("127.0.0.1", 0, RAI_PASSIVE);
    struct rdma_cm_id *id = endpoint("127.0.0.1", rdma_get_src_port(deaf), 0);
    FAILS(rdma_connect(id, NULL), -1, ECONNREFUSED);
    EQUAL(id->event->event, RDMA_CM_EVENT_REJECTED);
    rdma_destroy_ep(id);
}

/* A client tries each of the two MPA revisions. */
static void *hang_up(void *listener)
{
    for (int revision = 2; revision > 0; revision--) {
        int fd = accept(*(int *)listener, NULL, NULL);
        CHECK(readable(fd, PATIENCE_MS));
        OK(close(fd));
    }
    return NULL;
}

/* Clients try again on this errno, whatever the event's status. */
TEST(every_rejection_is_econnrefused)
{
    struct sockaddr_in *local = (struct sockaddr_in *)address("127.0.0.1", 0);
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    OK(bind(fd, local, sizeof *local) || listen(fd, 1));
    OK(getsockname(fd, local, &(socklen_t){sizeof *local}));
    pthread_t server;
    OK(pthread_create(&server, NULL, hang_up, &fd));
    struct rdma_cm_id *id = endpoint("127.0.0.1", local->sin_port, 0);
    FAILS(rdma_connect(id, NULL), -1, ECONNREFUSED);
    EQUAL(id->event->event, RDMA_CM_EVENT_REJECTED);
    EQUAL(id->event->status, -ECONNRESET);
}

/* The suite's network namespace has only loopback. */
TEST(no_route)
{
    struct rdma_cm_id *id;
    FAILS(rdma_create_ep(&id, resolve("198.18.9.9", htons(7), 0), NULL, NULL), -1, ENETUNREACH);
}

TEST(get_request_needs_a_synchronous_listener)
{
    struct rdma_cm_id *id;
    FAILS(rdma_get_request(listen_on("127.0.0.1"), &id), -1, EINVAL);
}

/* rdma_reg_msgs registers in this domain, so it has to be that of the queue pairs. */
TEST(listening_keeps_the_chosen_domain)
{
    struct ibv_pd *pd = ibv_alloc_pd(rdma_get_devices(NULL)[0]);
    struct rdma_cm_id *listener;
    OK(rdma_create_ep(&listener, resolve("127.0.0.1", 0, RAI_PASSIVE), pd, NULL));
    OK(rdma_listen(listener, 0));
    CHECK(listener->verbs && listener->pd == pd);
}

TEST(requests_get_the_domain_that_the_listener_has_by_then)
{
    struct rdma_cm_id *listener = endpoint("127.0.0.1", 0, RAI_PASSIVE), *request;
    OK(rdma_listen(listener, 0));
    CHECK(listener->pd = ibv_alloc_pd(listener->verbs));
    OK(rdma_connect(aimed_at(rdma_get_local_addr(listener)).id, NULL));
    OK(rdma_get_request(listener, &request));
    CHECK(request->qp->pd == listener->pd);
    rdma_destroy_ep(request);
}

TEST(resolving_keeps_the_chosen_domain)
{
    struct rdma_cm_id *id;
    struct ibv_qp_init_attr attributes = qp_attributes(NULL);
    OK(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP));
    OK(rdma_bind_addr(id, address("127.0.0.1", htons(7471))));
    struct ibv_pd *pd = ibv_alloc_pd(id->verbs);
    OK(rdma_create_qp(id, pd, &attributes));
    OK(rdma_resolve_addr(id, NULL, address("127.0.0.1", htons(7)), PATIENCE_MS));
    CHECK(id->pd == pd);
}

/* Programs clean up first, and then report why they failed. */
TEST(destroying_an_endpoint_leaves_errno_alone)
{
    struct rdma_cm_id *id = endpoint("127.0.0.1", htons(7), 0);
    errno = ECONNREFUSED;
    rdma_destroy_ep(id);
    EQUAL(errno, ECONNREFUSED);
}
