/* Registered memory that another thread changes or watches while it is in use. */
#include "fixture.h"

#include <stdatomic.h>

enum { LARGE = 1 << 20, LONG = 100000, BURST = 1024, RACE_MS = 1000 };

static struct pair p;
static atomic_bool is_over;

static void pin_to(int index, const cpu_set_t *allowed)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, allowed) && index-- == 0)
            CPU_SET(cpu, &one);
    OK(sched_setaffinity(0, sizeof one, &one));
}

static void connect_for_bursts(void)
{
    struct rdma_cm_id *listener = listen_on("127.0.0.1");
    struct end client = aimed_at(rdma_get_local_addr(listener));
    struct ibv_qp_init_attr deep = qp_attributes(client.q.cq);
    deep.cap.max_send_wr = BURST;
    rdma_destroy_qp(client.id);
    OK(ibv_resize_cq(client.q.cq, BURST));
    OK(rdma_create_qp(client.id, client.q.pd, &deep));
    OK(rdma_connect(client.id, NULL));
    p = accepted(listener, client, NULL);
    enlarge(&p.client.q, LARGE);
    enlarge(&p.server.q, LARGE);
}

static void *repeat(void *step)
{
    while (!is_over)
        ((void (*)(void))step)();
    return NULL;
}

/* Repeats `round`, while a thread repeats `step` on a CPU that the library's threads do not use. */
static void race(void (*round)(uint64_t), void (*step)(void))
{
    cpu_set_t allowed;
    pthread_t thread;
    OK(sched_getaffinity(0, sizeof allowed, &allowed));
    pin_to(0, &allowed);
    connect_for_bursts();
    pin_to(CPU_COUNT(&allowed) - 1, &allowed);
    OK(pthread_create(&thread, NULL, repeat, step));
    pin_to(0, &allowed);
    uint64_t number = 0;
    for (long end = now_ms() + RACE_MS; now_ms() < end;)
        round(++number);
    is_over = true;
    OK(pthread_join(thread, NULL));
    exchange(&p.client, &p.server);
}

static volatile uint64_t *source(void) { return (uint64_t *)p.client.q.buffer; }
static volatile uint64_t *sink(void) { return (uint64_t *)p.server.q.buffer; }

/* Each of these moves bytes from the source to the sink, and returns when they have arrived. */

static void by_send(size_t length)
{
    post_receive(&p.server, length);
    post_send(&p.client, length, 0);
    EQUAL(completion(p.client.q.cq).status, IBV_WC_SUCCESS);
    EQUAL(completion(p.server.q.cq).status, IBV_WC_SUCCESS);
}

static void by_write(size_t length)
{
    OK(rdma_post_write(p.client.id, NULL, p.client.q.buffer, length, p.client.q.mr, 0,
                       (uintptr_t)p.server.q.buffer, p.server.q.mr->rkey));
    EQUAL(completion(p.client.q.cq).status, IBV_WC_SUCCESS);
    by_send(0);
}

static void by_read(size_t length)
{
    OK(rdma_post_read(p.server.id, NULL, p.server.q.buffer, length, p.server.q.mr, 0,
                      (uintptr_t)p.client.q.buffer, p.client.q.mr->rkey));
    EQUAL(completion(p.server.q.cq).status, IBV_WC_SUCCESS);
}

static void (*move)(size_t length);

/* Every word that a test stores is all zeros or all ones. */
static void expect_whole(uint64_t word)
{
    if (word != 0 && word != UINT64_MAX)
        FAIL("nobody stored the word %016llx", (unsigned long long)word);
}

static void flip_a_source_word(void)
{
    static size_t at;
    at = (at + 521) % (LARGE / 8);
    source()[at] = ~source()[at];
}

static void move_everything(uint64_t number)
{
    size_t length = number % 2 ? LARGE : LARGE / 64;
    move(length);
    for (size_t at = 0; at < length / 8; at++)
        expect_whole(sink()[at]);
}

/* The peer gets a mix of old and new words, and the connection lives. */
static void change_the_source(void (*how)(size_t))
{
    move = how;
    race(move_everything, flip_a_source_word);
}

TEST(the_source_of_a_write_may_change) { change_the_source(by_write); }
TEST(the_source_of_a_send_may_change) { change_the_source(by_send); }
TEST(the_source_of_a_read_may_change) { change_the_source(by_read); }

static void watch_the_first_word(void) { expect_whole(sink()[0]); }

/* A tear lasts a few nanoseconds, so it takes millions of Writes to see one. */
static void flip_a_sink_word(uint64_t number)
{
    static struct ibv_sge words[2];
    static struct ibv_send_wr burst[BURST], *bad;
    for (int i = 0; number == 1 && i < BURST; i++) {
        source()[i % 2] = -(i % 2);
        words[i % 2] = (struct ibv_sge){(uintptr_t)&source()[i % 2], 8, p.client.q.mr->lkey};
        burst[i] = (struct ibv_send_wr){
            .next = i + 1 < BURST ? &burst[i + 1] : NULL, .sg_list = &words[i % 2], .num_sge = 1,
            .opcode = IBV_WR_RDMA_WRITE, .wr.rdma = {(uintptr_t)sink(), p.server.q.mr->rkey},
        };
    }
    OK(ibv_post_send(p.client.id->qp, burst, &bad));
    for (int i = 0; i < BURST; i++)
        EQUAL(completion(p.client.q.cq).status, IBV_WC_SUCCESS);
    by_send(0);
}

TEST(a_word_is_placed_whole) { race(flip_a_sink_word, watch_the_first_word); }

static void watch_every_word(void)
{
    for (size_t at = 0; at < LONG / 8; at++)
        expect_whole(sink()[at]);
}

static void flip_every_word(uint64_t number)
{
    memset(p.client.q.buffer, number % 2 ? 0xff : 0, LONG);
    by_write(LONG);
}

TEST(a_long_write_places_words_whole) { race(flip_every_word, watch_every_word); }

static size_t slot_words;

static void write_a_numbered_slot(uint64_t number)
{
    for (size_t at = 0; at < slot_words; at++)
        source()[at] = number;
    by_write(8 * slot_words);
}

static void watch_the_last_word(void)
{
    uint64_t last = __atomic_load_n(&sink()[slot_words - 1], __ATOMIC_ACQUIRE);
    size_t earlier[] = {0, slot_words - 2, slot_words / 2};
    for (size_t i = 0; i < COUNT(earlier); i++)
        if (sink()[earlier[i]] < last)
            FAIL("word %zu came after the last word", earlier[i]);
}

/* Programs poll a number at a slot's end, and then trust all that lies before it. */
static void watch_a_slot(size_t length)
{
    slot_words = length / 8;
    race(write_a_numbered_slot, watch_the_last_word);
}

TEST(the_last_word_of_a_short_write_comes_last) { watch_a_slot(1024); }
TEST(the_last_word_of_a_long_write_comes_last) { watch_a_slot(LONG); }

/* Without a CRC the kernel copies long payloads in place, and may cut inside a word. So only the
 * connection's life and the last word are promised. */

static void write_everything(uint64_t number) { by_write(number % 2 ? LARGE : LARGE / 64); }

TEST(the_source_may_change_without_a_crc)
{
    OK(setenv("IWARP_CRC", "off", 1));
    race(write_everything, flip_a_source_word);
}

TEST(the_last_word_comes_last_without_a_crc)
{
    OK(setenv("IWARP_CRC", "off", 1));
    watch_a_slot(LONG);
}
