/* The floor's init. It says that it runs, and waits to be killed. */
#include <unistd.h>

int main(void)
{
	static const char line[] = "init runs\n";

	if (write(1, line, sizeof line - 1) < 0)
		return 1;
	for (;;)
		pause();
}
