package backend

import "time"

// timed is a value that is due at an instant.
type timed[T any] struct {
	at    time.Duration
	value T
}

// A heap has the value that is due first at index 0. Unlike container/heap, it does not allocate for each value.
type heap[T any] []timed[T]

func (h *heap[T]) push(at time.Duration, value T) {
	s := append(*h, timed[T]{})
	i := len(s) - 1
	for ; i > 0 && at < s[(i-1)/2].at; i = (i - 1) / 2 {
		s[i] = s[(i-1)/2]
	}
	s[i], *h = timed[T]{at, value}, s
}

func (h *heap[T]) pop() timed[T] {
	s := *h
	first, last, n := s[0], s[len(s)-1], len(s)-1
	i := 0
	for child := 1; child < n; child = 2*i + 1 {
		if child+1 < n && s[child+1].at < s[child].at {
			child++
		}
		if last.at <= s[child].at {
			break
		}
		s[i], i = s[child], child
	}
	s[i], *h = last, s[:n]
	return first
}

// dropUntil removes the values that are due by an instant.
func (h *heap[T]) dropUntil(at time.Duration) {
	for len(*h) > 0 && (*h)[0].at <= at {
		h.pop()
	}
}
