package web

import (
	"container/list"
	"context"
	"sync"
)

// cache keeps values that are built up in place, within a bound on their memory. The least recently used go first.
type cache[V any] struct {
	limit int64

	mu      sync.Mutex
	used    int64
	entries map[string]*list.Element
	// order has the entries, the latest first.
	order list.List
}

type entry[V any] struct {
	key string
	// turn is full while someone has the value.
	turn   chan struct{}
	value  V
	memory int64
}

func newCache[V any](limit int64) *cache[V] {
	return &cache[V]{limit: limit, entries: map[string]*list.Element{}}
}

// with gives use a key's value, which starts as the zero value, to itself. use returns the memory that the value then takes.
// So however many ask for one value at once, the work on it is done once.
func (c *cache[V]) with(ctx context.Context, key string, use func(*V) (memory int64, err error)) error {
	const overhead = 512
	c.mu.Lock()
	element := c.entries[key]
	if element == nil {
		element = c.order.PushFront(&entry[V]{key: key, turn: make(chan struct{}, 1)})
		c.entries[key] = element
	}
	c.order.MoveToFront(element)
	c.mu.Unlock()

	e := element.Value.(*entry[V])
	select {
	case e.turn <- struct{}{}:
	default: // so that a new entry is always measured, even if ctx has ended
		select {
		case e.turn <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	defer func() { <-e.turn }()
	memory, err := use(&e.value)

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries[key] == element {
		c.used, e.memory = c.used+memory+overhead-e.memory, memory+overhead
	}
	for c.used > c.limit {
		oldest := c.order.Remove(c.order.Back()).(*entry[V])
		c.used -= oldest.memory
		delete(c.entries, oldest.key)
	}
	return err
}
