/* Uses the libraries as a program without their headers would.
 *
 *   probe                     opens the device, and prints its GID
 *   probe LIBRARY SYMBOL...   prints each NAME@VERSION that the library lacks, and each
 *                             NAME@@VERSION that it lacks or does not give for NAME alone
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

static int print_gid(void *verbs)
{
	void **(*list)(int *) = dlsym(verbs, "ibv_get_device_list");
	void *(*open_device)(void *) = dlsym(verbs, "ibv_open_device");
	int (*query_gid)(void *, uint8_t, int, void *) = dlsym(verbs, "ibv_query_gid");
	void *context = open_device(list(NULL)[0]);
	uint64_t gid[2];
	char text[INET6_ADDRSTRLEN];

	if (!context || query_gid(context, 1, 0, gid))
		return 1;
	puts(inet_ntop(AF_INET6, gid, text, sizeof text));
	return 0;
}

static int has(void *library, const char *symbol)
{
	const char *first = strchr(symbol, '@'), *last = strrchr(symbol, '@');
	char name[256];

	snprintf(name, sizeof name, "%.*s", (int)(first - symbol), symbol);
	void *address = dlvsym(library, name, last + 1);
	return address && (first == last || address == dlsym(library, name));
}

int main(int argc, char **argv)
{
	void *library = dlopen(argc > 1 ? argv[1] : "libibverbs.so.1", RTLD_NOW);

	if (!library) {
		fprintf(stderr, "%s\n", dlerror());
		return 2;
	}
	if (argc == 1)
		return print_gid(library);
	for (int i = 2; i < argc; i++)
		if (!has(library, argv[i]))
			puts(argv[i]);
	return 0;
}
