package natsretry

// suspectAfter is the count past which a message may be crashing the process.
func (s *source) suspectAfter() uint64 { return max(s.maxDeliveries/5, 1) }

func (s *source) deliveredOver(d *delivery, limit uint64) bool { return d.meta.NumDelivered > limit }

func (s *session) isSuspect(d *delivery) bool { return s.deliveredOver(d, s.suspectAfter()) }
