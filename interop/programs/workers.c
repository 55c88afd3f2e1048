/* Several workers, among which completion vectors choose. The suite gives --workers 3. */
#include "fixture.h"

static void use_vector(struct end *end, int vector)
{
    rdma_destroy_qp(end->id);
    OK(ibv_destroy_cq(end->q.cq));
    CHECK(end->q.cq = ibv_create_cq(end->q.context, 4 * DEPTH, NULL, end->q.channel, vector));
    struct ibv_qp_init_attr attributes = qp_attributes(end->q.cq);
    OK(rdma_create_qp(end->id, end->q.pd, &attributes));
}

static struct pair connected_on(int clients_vector, int servers_vector)
{
    struct rdma_cm_id *listener = listen_on("127.0.0.1");
    struct pair p = {listener, aimed_at(rdma_get_local_addr(listener)), {0}};
    use_vector(&p.client, clients_vector);
    OK(rdma_connect(p.client.id, NULL));
    p.server = with_qp(next_request(listener));
    use_vector(&p.server, servers_vector);
    OK(rdma_accept(p.server.id, NULL));
    OK(await(p.client.id, RDMA_CM_EVENT_ESTABLISHED));
    OK(await(p.server.id, RDMA_CM_EVENT_ESTABLISHED));
    return p;
}

/* How often the thread of that name has gone to sleep. */
static long sleeps_of(const char *name)
{
    char command[200];
    long count = -1;
    snprintf(command, sizeof command,
             "sed -n 's/^voluntary_ctxt_switches://p' $(grep -l '^Name:.%s$' /proc/%d/task/*/status) /dev/null",
             name, getpid());
    FILE *output = popen(command, "r");
    EQUAL(fscanf(output, "%ld", &count), 1);
    pclose(output);
    return count;
}

static void wakes_server(struct pair *p)
{
    struct ibv_cq *cq;
    OK(ibv_req_notify_cq(p->server.q.cq, 0));
    post_receive(&p->server, 8);
    post_send(&p->client, 8, 0);
    CHECK(readable(p->server.q.channel->fd, PATIENCE_MS));
    OK(ibv_get_cq_event(p->server.q.channel, &cq, &(void *){0}));
    ibv_ack_cq_events(cq, 1);
    EQUAL(completion(p->server.q.cq).status, IBV_WC_SUCCESS);
    EQUAL(completion(p->client.q.cq).status, IBV_WC_SUCCESS);
}

TEST(a_worker_starts_when_a_connection_first_needs_it)
{
    connected_on(0, 3);
    EQUAL(entries("/proc/self/task"), 2);
    connected_on(0, 1);
    EQUAL(entries("/proc/self/task"), 3);
    connected_on(4, 5);
    EQUAL(entries("/proc/self/task"), 4);
}

TEST(the_chosen_worker_serves_the_connection)
{
    struct pair p = connected_on(1, 2);
    long before = sleeps_of("iwarp-2");
    for (long end = now_ms() + PATIENCE_MS; sleeps_of("iwarp-2") < before + 200;) {
        CHECK(now_ms() < end);
        for (int i = 0; i < 500; i++)
            wakes_server(&p);
    }
    OK(rdma_disconnect(p.client.id));
    OK(await(p.server.id, RDMA_CM_EVENT_DISCONNECTED));
    OK(await(p.client.id, RDMA_CM_EVENT_DISCONNECTED));
}
