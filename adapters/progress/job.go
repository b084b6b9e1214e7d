package progress

import (
	"cmp"
	"fmt"
	"strings"
	"time"
	"unicode"

	"github.com/retrypipe/retrypipe/internal/meter"
	"github.com/retrypipe/retrypipe/internal/redact"
)

const (
	barWidth   = 10
	rateWindow = 30 * time.Second // The rate and the time left go by this much of the past.
)

// job is the counts over time, and their text.
type job struct {
	meter.Counts
	began, downSince time.Time
	given            int64    // the total that Show was given
	samples          []sample // within rateWindow, the newest last
}

type sample struct {
	at              time.Duration
	finished, bytes int64
}

func newJob(total int) *job {
	return &job{began: time.Now(), given: int64(max(total, 0)), samples: []sample{{}}}
}

func (j *job) age() time.Duration { return j.samples[len(j.samples)-1].at }

func (j *job) isDown() bool { return !j.downSince.IsZero() && time.Since(j.downSince) >= downAfter }

func (j *job) update(c meter.Counts) {
	j.Counts = c
	j.Total = cmp.Or(j.given, c.Total)
	j.samples = append(j.samples, sample{time.Since(j.began), c.Finished, c.Bytes})
	for j.age()-j.samples[1].at >= rateWindow {
		j.samples = j.samples[1:]
	}
	if c.OpenBreakers == 0 {
		j.downSince = time.Time{}
	} else if j.downSince.IsZero() {
		j.downSince = time.Now()
	}
}

// status returns the line for a running job. What matters most comes first, for a narrow terminal.
func (j *job) status(withBar bool) string {
	from := j.samples[0]
	window := j.age() - from.at
	done, total, recent := j.Skipped+j.Finished, j.Total, j.Finished-from.finished
	if total == 0 {
		done, total, recent = j.SkippedBytes+j.Bytes, j.TotalBytes, j.Bytes-from.bytes
	}
	line := j.count()
	if total > 0 {
		done = min(done, total)
		line = fmt.Sprintf("%d%% %s", 100*done/total, line)
	}
	if total > 0 && withBar {
		line = fmt.Sprintf("[%-*s] %s", barWidth, strings.Repeat("#", int(barWidth*done/total)), line)
	}
	if j.isDown() {
		return line + ", service down for " + short(time.Since(j.downSince).Seconds()) + j.trouble() + cause(j.BreakerErr)
	}
	line += ", " + rate(j.Finished-from.finished, window)
	if total > 0 && recent > 0 {
		line += ", " + short(window.Seconds()*float64(total-done)/float64(recent)) + " left"
	}
	return line + j.trouble()
}

func (j *job) summary() string {
	return fmt.Sprintf("%s in %v, %s%s", j.count(), j.age().Round(100*time.Millisecond), rate(j.Finished, j.age()), j.trouble())
}

func (j *job) count() string {
	if j.Total > 0 {
		return fmt.Sprintf("%d/%d done", j.Skipped+j.Finished, j.Total)
	}
	return fmt.Sprint(j.Finished, " done")
}

func (j *job) trouble() (text string) {
	if j.GaveUp > 0 {
		text = fmt.Sprintf(", %d given up", j.GaveUp)
	}
	if j.Retries == 1 {
		return text + ", 1 retry"
	} else if j.Retries > 1 {
		text += fmt.Sprintf(", %d retries", j.Retries)
	}
	return text
}

func rate(n int64, in time.Duration) string {
	perSecond := float64(n) / max(in, time.Millisecond).Seconds()
	if perSecond < 10 {
		return fmt.Sprintf("%.2g/s", perSecond)
	}
	return fmt.Sprintf("%.0f/s", perSecond)
}

// short gives a time as "1h2m3s".
func short(seconds float64) string {
	const longest = 9999 * time.Hour
	return (time.Duration(min(seconds+0.5, longest.Seconds())) * time.Second).String()
}

// cause returns an error as part of one line, with no secrets and nothing that a terminal would obey.
func cause(err error) string {
	if err == nil {
		return ""
	}
	return fmt.Sprintf(": %.200s", strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, redact.Text(err)))
}
