package clockutil_test

import (
	"context"
	"fmt"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/retrypipe/retrypipe/clockutil"
)

func ExampleTimers() {
	mock := clock.NewMock()
	leases := clockutil.NewTimers[string](mock)
	renewed := leases.Schedule("renewed", time.Minute)
	leases.Schedule("forgotten", time.Minute)
	leases.Reschedule(renewed, time.Hour)

	ctx, cancel := context.WithCancel(context.Background())
	mock.Add(time.Minute)
	fmt.Println(leases.Next(ctx, nil))
	cancel()
	fmt.Println(leases.Next(ctx, nil))
	// Output:
	// [forgotten] <nil>
	// [renewed] context canceled
}

func ExampleSleep() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Millisecond)
	defer cancel()
	fmt.Println(clockutil.Sleep(ctx, nil, time.Hour))
	// Output: context deadline exceeded
}
