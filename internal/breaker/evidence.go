package breaker

import "slices"

// Mark orders the starts and the failures of calls. A later one is greater, and
// zero is none. Instants would not do, since many events can share one.
type Mark uint64

// Evidence is what the order of successes and failures says of a service.
type Evidence struct {
	lastMark    Mark
	lastSuccess Mark   // the latest start of a call that has succeeded
	newFailures []Mark // the starts of their calls, ascending; all are after lastSuccess
}

// Mark returns a mark for a call that starts now, or for a failure.
func (v *Evidence) Mark() Mark {
	v.lastMark++
	return v.lastMark
}

// SucceededSince reports whether a call that started at m or later has succeeded.
// It is true for the zero mark.
func (v *Evidence) SucceededSince(m Mark) bool { return v.lastSuccess >= m }

// AddSuccess records the success of the call that started at started.
func (v *Evidence) AddSuccess(started Mark) {
	v.lastSuccess = max(v.lastSuccess, started)
	if n := len(v.newFailures); n > 0 && v.newFailures[n-1] <= started {
		v.newFailures = v.newFailures[:0] // The next failure then needs no new memory.
	}
	for len(v.newFailures) > 0 && v.newFailures[0] <= started {
		v.newFailures = v.newFailures[1:]
	}
}

// AddNewFailure records a failure that counts towards the threshold.
func (v *Evidence) AddNewFailure(started Mark) {
	if v.SucceededSince(started) {
		return
	}
	at, _ := slices.BinarySearch(v.newFailures, started)
	v.newFailures = slices.Insert(v.newFailures, at, started)
}

// ForgetNewFailure takes back what AddNewFailure has recorded, if that still counts.
func (v *Evidence) ForgetNewFailure(started Mark) {
	if at, found := slices.BinarySearch(v.newFailures, started); found {
		v.newFailures = slices.Delete(v.newFailures, at, at+1)
	}
}

// Many reports whether there are as many new failures as the threshold of c, and no
// call that started after them has succeeded.
func (v *Evidence) Many(c *Config) bool { return v.manySince(0, c) }

func (v *Evidence) manySince(m Mark, c *Config) bool {
	oldest := len(v.newFailures) - c.threshold()
	return oldest >= 0 && v.newFailures[oldest] > m
}

// strikeSpan is how many successes make one span of recentStrikes.
const strikeSpan = 500

// recentStrikes is the most strikes of an item that went on to succeed, in this span
// and the last. It shows how often a healthy item fails by chance.
type recentStrikes struct{ successes, most, mostBefore int32 }

// AddRecovery records that an item has succeeded after so many strikes, which may be none.
func (r *recentStrikes) AddRecovery(strikes int32) {
	r.most = max(r.most, strikes)
	r.successes++
	if r.successes == strikeSpan {
		*r = recentStrikes{mostBefore: r.most}
	}
}

// MostStrikes returns the most strikes of any item that has succeeded lately.
func (r *recentStrikes) MostStrikes() int32 { return max(r.most, r.mostBefore) }
