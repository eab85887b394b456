test: slug
	python3 -m unittest -v

slug: src/slug.c
	$(CC) -Wall -Werror -o $@ $<
