/* Checks, and every program's main(): `PROGRAM` lists its tests, `PROGRAM TEST…` runs some. */
#pragma once
#define _GNU_SOURCE

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

#define FAIL(format, ...)                                                                  \
    do {                                                                                   \
        fprintf(stderr, "%s:%d: " format "\n", __FILE__, __LINE__, __VA_ARGS__);           \
        _exit(1);                                                                          \
    } while (0)

#define CHECK(condition)                                                                   \
    do {                                                                                   \
        if (!(condition))                                                                  \
            FAIL("not true: %s (errno: %m)", #condition);                                  \
    } while (0)

#define EQUAL(actual, expected)                                                            \
    do {                                                                                   \
        long long is = (long long)(actual), wanted = (long long)(expected);                \
        if (is != wanted)                                                                  \
            FAIL("%s is %lld, not %s (%lld; errno: %m)", #actual, is, #expected, wanted);  \
    } while (0)

#define OK(call) EQUAL(call, 0)

/* The call returns `result` and sets errno to `error`. */
#define FAILS(call, result, error)                                                         \
    do {                                                                                   \
        errno = 0;                                                                         \
        long long is = (long long)(call);                                                  \
        if (is != (long long)(result) || errno != (error))                                 \
            FAIL("%s is %lld (%m), not %s with %s", #call, is, #result, #error);           \
    } while (0)

static struct test {
    const char *name;
    void (*run)(void);
} tests[64];
static size_t test_count;

#define TEST(name)                                                                         \
    static void name(void);                                                                \
    __attribute__((constructor)) static void add_##name(void)                              \
    {                                                                                      \
        CHECK(test_count < COUNT(tests));                                                  \
        tests[test_count++] = (struct test){#name, name};                                  \
    }                                                                                      \
    static void name(void)

static const struct test *test_called(const char *name)
{
    for (size_t i = 0; i < test_count; i++)
        if (strcmp(name, tests[i].name) == 0)
            return &tests[i];
    FAIL("no test is called %s", name);
}

int main(int argc, char **argv)
{
    for (size_t i = 0; argc == 1 && i < test_count; i++)
        puts(tests[i].name);
    for (int i = 1; i < argc; i++)
        test_called(argv[i])->run();
    return 0;
}
