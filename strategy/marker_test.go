package strategy_test

import (
	"errors"
	"fmt"
	"io/fs"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/retrypipe/retrypipe/strategy"
)

// list shows its head only through As, as some multi-error packages do.
type list struct{ head, tail error }

func (l list) Error() string      { return "list" }
func (l list) As(target any) bool { return errors.As(l.head, target) }
func (l list) Unwrap() error      { return l.tail }

// group has both an As method and members.
type group []error

func (g group) Error() string   { return "group" }
func (g group) As(any) bool     { return false }
func (g group) Unwrap() []error { return g }

// traced prints more for %+v.
type traced struct{ error }

func (e traced) Format(s fmt.State, _ rune) { fmt.Fprint(s, e.error, " trace=", s.Flag('+')) }

func TestMarkersLeaveNilAlone(t *testing.T) {
	require.NoError(t, strategy.Permanent(nil))
	require.NoError(t, strategy.RetryAfter(nil, sec))
	require.False(t, strategy.IsPermanent(nil))
}

func TestMarkersChangeNeitherTextNorMatches(t *testing.T) {
	cause := &fs.PathError{Op: "open", Path: "a", Err: fs.ErrNotExist}
	err := strategy.Permanent(strategy.RetryAfter(cause, sec))
	require.EqualError(t, err, cause.Error())
	require.ErrorIs(t, err, fs.ErrNotExist)
	found, _ := errors.AsType[*fs.PathError](err)
	require.Same(t, cause, found)
	require.Equal(t, "down trace=true", fmt.Sprintf("%+v", strategy.Permanent(traced{errDown})))
}

func TestANegativeHintCountsAsZero(t *testing.T) {
	d, ok := strategy.Hint(strategy.RetryAfter(errDown, -sec))
	require.True(t, ok)
	require.Zero(t, d)
}

func TestMarkersAreFoundAnywhereInAnErrorTree(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var permanent, hinted bool
		var longestHint time.Duration
		var tree func(depth int) error
		tree = func(depth int) error {
			if depth == 0 {
				return errDown
			}
			switch inner := tree(depth - 1); rapid.IntRange(0, 5).Draw(t, "node") {
			case 0:
				permanent = true
				return strategy.Permanent(inner)
			case 1:
				d := durations().Draw(t, "hint")
				hinted, longestHint = true, max(longestHint, d)
				return strategy.RetryAfter(inner, d)
			case 2:
				return errors.Join(tree(depth-1), inner)
			case 3:
				return group{nil, inner}
			case 4:
				return list{errDown, inner}
			default:
				return fmt.Errorf("x: %w", inner)
			}
		}
		err := tree(rapid.IntRange(0, 6).Draw(t, "depth"))
		require.Equal(t, permanent, strategy.IsPermanent(err))
		d, ok := strategy.Hint(err)
		require.Equal(t, hinted, ok)
		require.Equal(t, longestHint, d)
	})
}

func TestMarkersAreFoundBehindAnAsMethod(t *testing.T) {
	require.True(t, strategy.IsPermanent(list{head: strategy.Permanent(errDown)}))
}
