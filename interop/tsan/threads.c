/* A race-free program with a thread at each end of several connections, for ThreadSanitizer.
 *
 * With the argument "store" or "memcpy" it also has one race of its own, of that kind. */
#include <errno.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                           \
    do {                                                                           \
        if (!(condition)) {                                                        \
            fprintf(stderr, "line %d: %s, errno %d\n", __LINE__, #condition, errno); \
            exit(1);                                                               \
        }                                                                          \
    } while (0)

enum { CONNECTIONS = 3, ROUNDS = 40, SIZE = 100000 };
enum { ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ };

/* Each Send says where its sender's memory is, and carries data too. */
struct message {
    uint64_t address;
    uint32_t rkey;
    unsigned char data[SIZE];
};

struct memory {
    struct message in, out;
    unsigned char written[SIZE], read[SIZE];
};

struct end {
    struct rdma_cm_id *id;
    struct memory *memory;
    struct ibv_mr *mr;
};

static struct rdma_cm_id *endpoint(int flags)
{
    struct rdma_addrinfo *address, hints = {.ai_flags = flags, .ai_port_space = RDMA_PS_TCP};
    struct ibv_qp_init_attr attributes = {.cap = {4, 4, 1, 1, 0}, .sq_sig_all = 1};
    struct rdma_cm_id *id;
    CHECK(!rdma_getaddrinfo("127.0.0.1", "7471", &hints, &address));
    CHECK(!rdma_create_ep(&id, address, NULL, &attributes));
    rdma_freeaddrinfo(address);
    return id;
}

static void post_receive(struct end *end)
{
    CHECK(!rdma_post_recv(end->id, NULL, &end->memory->in, sizeof(struct message), end->mr));
}

static struct end prepare(struct rdma_cm_id *id)
{
    struct end end = {.id = id, .memory = calloc(1, sizeof(struct memory))};
    CHECK(end.memory);
    CHECK(end.mr = ibv_reg_mr(id->pd, end.memory, sizeof(struct memory), ACCESS));
    end.memory->out.address = (uintptr_t)end.memory->written;
    end.memory->out.rkey = end.mr->rkey;
    post_receive(&end);
    return end;
}

static void finish(struct end *end)
{
    CHECK(!rdma_disconnect(end->id));
    CHECK(!ibv_dereg_mr(end->mr));
    rdma_destroy_ep(end->id);
    free(end->memory);
}

static void await_request(struct end *end)
{
    struct ibv_wc wc;
    CHECK(rdma_get_send_comp(end->id, &wc) == 1 && wc.status == IBV_WC_SUCCESS);
}

static void expect_bytes(const unsigned char *bytes, int round)
{
    CHECK(bytes[0] == round && !memcmp(bytes, bytes + 1, SIZE - 1));
}

static void send_message(struct end *end, int round)
{
    memset(end->memory->out.data, round, SIZE);
    CHECK(!rdma_post_send(end->id, NULL, &end->memory->out, sizeof(struct message), end->mr, 0));
    await_request(end);
}

static void receive_message(struct end *end, int round)
{
    struct ibv_wc wc;
    CHECK(rdma_get_recv_comp(end->id, &wc) == 1 && wc.status == IBV_WC_SUCCESS);
    expect_bytes(end->memory->in.data, round);
}

/* Writes the client's data back to it, reads that, and then answers. */
static void *serve(void *id)
{
    struct end end = prepare(id);
    struct message *in = &end.memory->in;
    CHECK(!rdma_accept(id, NULL));
    for (int round = 1; round <= ROUNDS; round++) {
        receive_message(&end, round);
        CHECK(!rdma_post_write(id, NULL, in->data, SIZE, end.mr, 0, in->address, in->rkey));
        await_request(&end);
        CHECK(!rdma_post_read(id, NULL, end.memory->read, SIZE, end.mr, 0, in->address, in->rkey));
        await_request(&end);
        expect_bytes(end.memory->read, round);
        post_receive(&end);
        send_message(&end, round);
    }
    finish(&end);
    return NULL;
}

static void *call(void *unused)
{
    struct end end = prepare(endpoint(0));
    CHECK(!rdma_connect(end.id, NULL));
    for (int round = 1; round <= ROUNDS; round++) {
        send_message(&end, round);
        receive_message(&end, round);
        expect_bytes(end.memory->written, round);
        memset(end.memory->written, 0, SIZE);
        post_receive(&end);
    }
    finish(&end);
    return unused;
}

char contested[64];
static atomic_int touched;

static void *touch(void *how)
{
    if (!strcmp(how, "memcpy"))
        memcpy(contested, how, strlen(how));
    else
        contested[0] = 1;
    atomic_store_explicit(&touched, 1, memory_order_relaxed);
    return NULL;
}

/* A relaxed flag keeps the two accesses apart in time, and does not order them. */
static void race(char *how)
{
    pthread_t rival;
    CHECK(!pthread_create(&rival, NULL, touch, how));
    while (!atomic_load_explicit(&touched, memory_order_relaxed))
        sched_yield();
    touch(how);
    CHECK(!pthread_join(rival, NULL));
}

int main(int argc, char **argv)
{
    pthread_t clients[CONNECTIONS], servers[CONNECTIONS];
    struct rdma_cm_id *listener = endpoint(RAI_PASSIVE), *id;
    CHECK(!rdma_listen(listener, CONNECTIONS));
    for (int i = 0; i < CONNECTIONS; i++)
        CHECK(!pthread_create(&clients[i], NULL, call, NULL));
    for (int i = 0; i < CONNECTIONS; i++) {
        CHECK(!rdma_get_request(listener, &id));
        CHECK(!pthread_create(&servers[i], NULL, serve, id));
    }
    for (int i = 0; i < CONNECTIONS; i++)
        CHECK(!pthread_join(clients[i], NULL) && !pthread_join(servers[i], NULL));
    if (argc > 1)
        race(argv[1]);
    rdma_destroy_ep(listener);
    puts("all data is right");
}
