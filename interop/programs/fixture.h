/* Devices, queues and connections for tests to start from. A test ends with its process. */
#pragma once
#include "check.h"

#include <arpa/inet.h>
#include <dirent.h>
#include <fcntl.h>
#include <netdb.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <time.h>

enum { DEPTH = 4, BUFFER = 4096, PATIENCE_MS = 20000 };
enum {
    ALL_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
                 IBV_ACCESS_REMOTE_ATOMIC,
};

static inline long now_ms(void)
{
    struct timespec time;
    OK(clock_gettime(CLOCK_MONOTONIC, &time));
    return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

static inline bool readable(int fd, int timeout_ms)
{
    struct pollfd wanted = {.fd = fd, .events = POLLIN};
    return poll(&wanted, 1, timeout_ms) == 1 && wanted.revents == POLLIN;
}

/* The entries of a directory such as /proc/self/task. */
static inline int entries(const char *path)
{
    DIR *directory = opendir(path);
    CHECK(directory);
    int count = 0;
    for (struct dirent *entry; (entry = readdir(directory));)
        count += entry->d_name[0] != '.';
    closedir(directory);
    return count;
}

/* `port` is in network byte order. The result lasts for the next seven calls. */
static inline struct sockaddr *address(const char *ip, uint16_t port)
{
    static struct sockaddr_storage recent[8];
    static size_t calls;
    struct addrinfo *found, hints = {.ai_flags = AI_NUMERICHOST};
    char service[8];
    snprintf(service, sizeof service, "%u", ntohs(port));
    OK(getaddrinfo(ip, service, &hints, &found));
    struct sockaddr *copy = memcpy(&recent[calls++ % COUNT(recent)], found->ai_addr, found->ai_addrlen);
    freeaddrinfo(found);
    return copy;
}

static inline struct ibv_context *open_device(void)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    CHECK(devices && devices[0]);
    struct ibv_context *context = ibv_open_device(devices[0]);
    CHECK(context);
    ibv_free_device_list(devices);
    return context;
}

/* What a queue pair needs. */
struct queues {
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_comp_channel *channel;
    struct ibv_cq *cq;
    struct ibv_mr *mr;
    char *buffer;
};

static inline struct queues make_queues(struct ibv_context *context)
{
    struct queues q = {.context = context, .buffer = calloc(1, BUFFER)};
    CHECK(q.pd = ibv_alloc_pd(context));
    CHECK(q.channel = ibv_create_comp_channel(context));
    CHECK(q.cq = ibv_create_cq(context, 4 * DEPTH, q.buffer, q.channel, 0));
    CHECK(q.mr = ibv_reg_mr(q.pd, q.buffer, BUFFER, ALL_ACCESS));
    return q;
}

/* Replaces the buffer with zeroed pages. */
static inline void enlarge(struct queues *q, size_t size)
{
    OK(ibv_dereg_mr(q->mr));
    free(q->buffer);
    OK(posix_memalign((void **)&q->buffer, sysconf(_SC_PAGESIZE), size));
    CHECK(q->mr = ibv_reg_mr(q->pd, memset(q->buffer, 0, size), size, ALL_ACCESS));
}

static inline struct ibv_qp_init_attr qp_attributes(struct ibv_cq *cq)
{
    return (struct ibv_qp_init_attr){
        .send_cq = cq, .recv_cq = cq, .cap = {DEPTH, DEPTH, 2, 2, 0},
        .qp_type = IBV_QPT_RC, .sq_sig_all = 1,
    };
}

static inline enum ibv_qp_state state_of(struct ibv_qp *qp)
{
    struct ibv_qp_attr attributes;
    struct ibv_qp_init_attr initial;
    OK(ibv_query_qp(qp, &attributes, IBV_QP_STATE, &initial));
    return attributes.qp_state;
}

static inline struct ibv_wc completion(struct ibv_cq *cq)
{
    struct ibv_wc wc;
    int count;
    for (long end = now_ms() + PATIENCE_MS; (count = ibv_poll_cq(cq, 1, &wc)) == 0; sched_yield())
        CHECK(now_ms() < end);
    EQUAL(count, 1);
    return wc;
}

static inline struct rdma_cm_event *next_event(struct rdma_event_channel *channel,
                                               enum rdma_cm_event_type type)
{
    struct rdma_cm_event *event;
    CHECK(readable(channel->fd, PATIENCE_MS));
    OK(rdma_get_cm_event(channel, &event));
    if (event->event != type)
        FAIL("%s with status %d, not %s", rdma_event_str(event->event), event->status,
             rdma_event_str(type));
    return event;
}

/* Takes and acknowledges an event of `id`, and returns its status. */
static inline int await(struct rdma_cm_id *id, enum rdma_cm_event_type type)
{
    struct rdma_cm_event *event = next_event(id->channel, type);
    CHECK(event->id == id);
    int status = event->status;
    OK(rdma_ack_cm_event(event));
    return status;
}

/* An identifier with an event channel of its own. */
static inline struct rdma_cm_id *make_id(void)
{
    struct rdma_event_channel *channel = rdma_create_event_channel();
    struct rdma_cm_id *id;
    CHECK(channel);
    OK(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
    return id;
}

static inline struct rdma_cm_id *listen_on(const char *ip)
{
    struct rdma_cm_id *id = make_id();
    OK(rdma_bind_addr(id, address(ip, 0)));
    OK(rdma_listen(id, 8));
    return id;
}

/* One end of a connection. */
struct end {
    struct rdma_cm_id *id;
    struct queues q;
};

static inline struct end with_qp(struct rdma_cm_id *id)
{
    struct end end = {id, make_queues(id->verbs)};
    struct ibv_qp_init_attr attributes = qp_attributes(end.q.cq);
    OK(rdma_create_qp(id, end.q.pd, &attributes));
    return end;
}

/* An end that is ready for rdma_connect. */
static inline struct end aimed_at(struct sockaddr *peer)
{
    struct rdma_cm_id *id = make_id();
    OK(rdma_resolve_addr(id, NULL, peer, PATIENCE_MS));
    OK(await(id, RDMA_CM_EVENT_ADDR_RESOLVED));
    OK(rdma_resolve_route(id, PATIENCE_MS));
    OK(await(id, RDMA_CM_EVENT_ROUTE_RESOLVED));
    return with_qp(id);
}

static inline struct rdma_cm_id *next_request(struct rdma_cm_id *listener)
{
    struct rdma_cm_event *event = next_event(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);
    struct rdma_cm_id *id = event->id;
    OK(rdma_ack_cm_event(event));
    return id;
}

struct pair {
    struct rdma_cm_id *listener;
    struct end client, server;
};

/* Accepts the request that `client` has made. */
static inline struct pair accepted(struct rdma_cm_id *listener, struct end client,
                                   struct rdma_conn_param *answer)
{
    struct pair p = {listener, client, with_qp(next_request(listener))};
    OK(rdma_accept(p.server.id, answer));
    OK(await(p.client.id, RDMA_CM_EVENT_ESTABLISHED));
    OK(await(p.server.id, RDMA_CM_EVENT_ESTABLISHED));
    return p;
}

static inline struct pair connect_to(struct rdma_cm_id *listener, const char *ip)
{
    struct end client = aimed_at(address(ip, rdma_get_src_port(listener)));
    OK(rdma_connect(client.id, NULL));
    return accepted(listener, client, NULL);
}

static inline struct pair connected_with(struct rdma_conn_param *offer,
                                         struct rdma_conn_param *answer)
{
    struct rdma_cm_id *listener = listen_on("127.0.0.1");
    struct end client = aimed_at(rdma_get_local_addr(listener));
    OK(rdma_connect(client.id, offer));
    return accepted(listener, client, answer);
}

static inline struct pair connected(void)
{
    return connect_to(listen_on("127.0.0.1"), "127.0.0.1");
}

static inline void post_receive(struct end *end, size_t length)
{
    OK(rdma_post_recv(end->id, NULL, end->q.buffer, length, end->q.mr));
}

static inline void post_send(struct end *end, size_t length, int flags)
{
    OK(rdma_post_send(end->id, NULL, end->q.buffer, length, end->q.mr, flags));
}

/* Sends a message that differs each time, and checks that it arrives. */
static inline void exchange(struct end *from, struct end *to)
{
    static int serial;
    int length = sprintf(from->q.buffer, "message %d", ++serial) + 1;
    post_receive(to, BUFFER);
    post_send(from, length, 0);
    EQUAL(completion(from->q.cq).status, IBV_WC_SUCCESS);
    struct ibv_wc wc = completion(to->q.cq);
    EQUAL(wc.status, IBV_WC_SUCCESS);
    EQUAL(wc.opcode, IBV_WC_RECV);
    EQUAL(wc.byte_len, length);
    EQUAL(wc.qp_num, to->id->qp->qp_num);
    OK(strcmp(from->q.buffer, to->q.buffer));
}

static inline void destroy_queues(struct queues *q)
{
    OK(ibv_destroy_cq(q->cq));
    OK(ibv_destroy_comp_channel(q->channel));
    OK(ibv_dereg_mr(q->mr));
    OK(ibv_dealloc_pd(q->pd));
    free(q->buffer);
}

static inline void destroy_end(struct end *end)
{
    rdma_destroy_qp(end->id);
    destroy_queues(&end->q);
    OK(rdma_destroy_id(end->id));
}

static inline void destroy_pair(struct pair *p)
{
    struct rdma_event_channel *channels[] = {p->client.id->channel, p->listener->channel};
    destroy_end(&p->client);
    destroy_end(&p->server);
    OK(rdma_destroy_id(p->listener));
    for (size_t i = 0; i < COUNT(channels); i++)
        rdma_destroy_event_channel(channels[i]);
}
