/* Prints the addresses of a name as musl's resolver finds them. */
#include <netdb.h>
#include <stdio.h>

int main(int argc, char **argv) {
	struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
	int err = argc == 2 ? getaddrinfo(argv[1], NULL, &hints, &found) : EAI_FAIL;
	if (err != 0) {
		puts(err == EAI_NONAME ? "no such name" : gai_strerror(err));
		return 1;
	}
	for (; found != NULL; found = found->ai_next) {
		char text[64];
		getnameinfo(found->ai_addr, found->ai_addrlen, text, sizeof text, NULL, 0, NI_NUMERICHOST);
		puts(text);
	}
	return 0;
}
