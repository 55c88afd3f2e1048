/* What no stock program measures. Each of these prints JSON. */
#include "../programs/fixture.h"

#include <pthread.h>

enum { SIZE = 64, WARM_UP = 500, COUNTED = 5000, CONNECTIONS = 300, TRIAL_MS = 400 };

/* callgrind counts the instructions within each function whose name begins like this. */
#define COUNTED_CALL __attribute__((noipa)) static int

COUNTED_CALL count_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr)
{
    return ibv_post_send(qp, wr, &wr);
}

COUNTED_CALL count_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr)
{
    return ibv_post_recv(qp, wr, &wr);
}

#define COUNTED_POLL(name)                                                                         \
    COUNTED_CALL name(struct ibv_cq *cq, struct ibv_wc *wc) { return ibv_poll_cq(cq, 1, wc); }

COUNTED_POLL(count_poll_empty)
COUNTED_POLL(count_poll_sent)
COUNTED_POLL(count_poll_received)

static void spin_for_completion(struct end *end)
{
    struct ibv_wc wc;
    while (ibv_poll_cq(end->q.cq, 1, &wc) == 0)
        ;
    EQUAL(wc.status, IBV_WC_SUCCESS);
}

static void pass(struct end *from, struct end *to)
{
    post_receive(to, SIZE);
    post_send(from, SIZE, 0);
    spin_for_completion(from);
    spin_for_completion(to);
}

/* Polls for long enough that the worker stands aside, as it does for a program that spins. */
static void poll_in_vain(struct end *end)
{
    for (int i = 0; i < 16; i++)
        EQUAL(ibv_poll_cq(end->q.cq, 1, &(struct ibv_wc){0}), 0);
}

static void pass_counted(struct end *from, struct end *to)
{
    struct ibv_sge source = {(uintptr_t)from->q.buffer, SIZE, from->q.mr->lkey};
    struct ibv_sge sink = {(uintptr_t)to->q.buffer, SIZE, to->q.mr->lkey};
    struct ibv_send_wr send = {.sg_list = &source, .num_sge = 1, .opcode = IBV_WR_SEND};
    struct ibv_wc wc;
    OK(count_post_recv(to->id->qp, &(struct ibv_recv_wr){.sg_list = &sink, .num_sge = 1}));
    poll_in_vain(to);
    EQUAL(count_poll_empty(to->q.cq, &wc), 0);
    OK(count_post_send(from->id->qp, &send));
    EQUAL(count_poll_sent(from->q.cq, &wc), 1);
    while (count_poll_received(to->q.cq, &wc) == 0)
        ;
}

TEST(instructions)
{
    struct pair p = connected();
    for (int i = 0; i < WARM_UP; i++)
        pass(&p.client, &p.server);
    for (int i = 0; i < COUNTED / 2; i++) {
        pass_counted(&p.client, &p.server);
        pass_counted(&p.server, &p.client);
    }
    printf("{\"calls\": %d}\n", COUNTED);
}

static double now_us(void)
{
    struct timespec time;
    OK(clock_gettime(CLOCK_MONOTONIC, &time));
    return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void pin_to(int rank)
{
    cpu_set_t allowed, only = {0};
    OK(sched_getaffinity(0, sizeof allowed, &allowed));
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed) && rank-- == 0)
            CPU_SET(cpu, &only);
    OK(sched_setaffinity(0, sizeof only, &only));
}

/* Writes its port, and then a byte when each connection is up and when it is gone. */
static void serve(int line)
{
    pin_to(1);
    struct rdma_cm_id *listener = listen_on("127.0.0.1");
    EQUAL(write(line, &(uint16_t){rdma_get_src_port(listener)}, 2), 2);
    for (int i = 0; i < CONNECTIONS; i++) {
        struct end server = with_qp(next_request(listener));
        OK(rdma_accept(server.id, NULL));
        OK(await(server.id, RDMA_CM_EVENT_ESTABLISHED));
        EQUAL(write(line, "", 1), 1);
        OK(await(server.id, RDMA_CM_EVENT_DISCONNECTED));
        destroy_end(&server);
        EQUAL(write(line, "", 1), 1);
    }
    exit(0);
}

/* From the client's new identifier until both processes have seen ESTABLISHED. */
TEST(set_up)
{
    double times[CONNECTIONS];
    int line[2];
    uint16_t port;
    OK(pipe(line));
    if (fork() == 0)
        serve(line[1]);
    pin_to(0);
    EQUAL(read(line[0], &port, 2), 2);
    for (int i = 0; i < CONNECTIONS; i++) {
        double start = now_us();
        struct end client = aimed_at(address("127.0.0.1", port));
        OK(rdma_connect(client.id, NULL));
        OK(await(client.id, RDMA_CM_EVENT_ESTABLISHED));
        EQUAL(read(line[0], &(char){0}, 1), 1);
        times[i] = now_us() - start;
        struct rdma_event_channel *channel = client.id->channel;
        OK(rdma_disconnect(client.id));
        OK(await(client.id, RDMA_CM_EVENT_DISCONNECTED));
        destroy_end(&client);
        rdma_destroy_event_channel(channel);
        EQUAL(read(line[0], &(char){0}, 1), 1);
    }
    qsort(times, CONNECTIONS, sizeof *times, ascending);
    printf("{\"median_us\": %.1f}\n", times[CONNECTIONS / 2]);
}

static void *count_messages(void *pair)
{
    struct pair *p = pair;
    long count = 0;
    for (long end = now_ms() + TRIAL_MS; now_ms() < end; count += 2) {
        pass(&p->client, &p->server);
        pass(&p->server, &p->client);
    }
    return (void *)count;
}

/* Each thread has a connection, with both its QPs and their CQs, to itself. */
static void run_threads(int count)
{
    struct pair pairs[count];
    pthread_t threads[count];
    long messages = 0;
    for (int i = 0; i < count; i++)
        pairs[i] = connected();
    for (int i = 0; i < count; i++)
        OK(pthread_create(&threads[i], NULL, count_messages, &pairs[i]));
    for (int i = 0; i < count; i++) {
        void *passed;
        OK(pthread_join(threads[i], &passed));
        messages += (long)passed;
    }
    printf("{\"bytes_per_second\": %ld}\n", messages * SIZE * 1000 / TRIAL_MS);
}

TEST(one_thread) { run_threads(1); }
TEST(two_threads) { run_threads(2); }
