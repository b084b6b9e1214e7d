package broker

// Wake signals on a channel with room for one, unless a signal is there already.
func Wake(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
