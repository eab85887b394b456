/* Turns a title into the last part of a URL. */
#include <ctype.h>
#include <stdio.h>

int main(void) {
	int c, started = 0, gap = 0;
	while ((c = getchar()) != EOF) {
		if (!isalnum(c)) {
			gap = started;
			continue;
		}
		if (gap)
			putchar('-');
		putchar(tolower(c));
		started = 1;
		gap = 0;
	}
	return 0;
}
