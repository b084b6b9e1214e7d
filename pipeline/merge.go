package pipeline

// Merge returns the stream of the values of all the streams, as they come. Those
// of one stream keep their order.
func Merge[T any](streams ...Stream[T]) Stream[T] {
	return Stream[T]{func(r *run, sc scope) flow[T] {
		flows := make([]flow[T], len(streams))
		for i, s := range streams {
			flows[i] = s.plan(r, sc)
		}
		return func(emit func(T)) {
			if len(flows) == 0 {
				return
			}
			merged, finished := make(chan T, handOff), false
			feed(r, merged, flows...)
			defer drain(r, merged, &finished)
			for value := range merged {
				emit(value)
			}
			finished = true
		}
	}}
}
