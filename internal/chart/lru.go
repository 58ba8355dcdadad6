package chart

import (
	"container/list"
	"sync"
)

// lru is a map that forgets its least recently used entries beyond a total
// weight. It always keeps the newest.
type lru[V any] struct {
	mu      sync.Mutex
	room    int
	order   list.List
	entries map[string]*list.Element
}

type lruEntry[V any] struct {
	key    string
	value  V
	weight int
}

func newLRU[V any](capacity int) *lru[V] {
	return &lru[V]{room: capacity, entries: map[string]*list.Element{}}
}

func (c *lru[V]) get(key string) (V, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.use(key)
}

func (c *lru[V]) put(key string, value V, weight int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.drop(key)
	c.add(key, value, weight)
}

// putIfAbsent returns the value that key has afterwards.
func (c *lru[V]) putIfAbsent(key string, value V, weight int) V {
	c.mu.Lock()
	defer c.mu.Unlock()
	if earlier, ok := c.use(key); ok {
		return earlier
	}
	c.add(key, value, weight)
	return value
}

func (c *lru[V]) remove(key string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.drop(key)
}

func (c *lru[V]) use(key string) (value V, ok bool) {
	element, ok := c.entries[key]
	if !ok {
		return value, false
	}
	c.order.MoveToFront(element)
	return element.Value.(lruEntry[V]).value, true
}

func (c *lru[V]) add(key string, value V, weight int) {
	c.entries[key] = c.order.PushFront(lruEntry[V]{key, value, weight})
	for c.room -= weight; c.room < 0 && c.order.Len() > 1; {
		c.drop(c.order.Back().Value.(lruEntry[V]).key)
	}
}

func (c *lru[V]) drop(key string) {
	if element, ok := c.entries[key]; ok {
		c.room += c.order.Remove(element).(lruEntry[V]).weight
		delete(c.entries, key)
	}
}
