package fetch

import (
	"context"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestATransferEndsOnlyIfItHasStalled(t *testing.T) {
	for perSecond, want := range map[int]error{0: errStalled, 1: errStalled, 1 << 10: nil} {
		synctest.Test(t, func(t *testing.T) {
			reader, writer := io.Pipe()
			go func() {
				for range 120 {
					time.Sleep(time.Second)
					_, _ = writer.Write(make([]byte, perSecond))
				}
				_ = writer.Close()
			}()
			began := time.Now()
			_, err := io.ReadAll(&paced{ReadCloser: reader})
			require.Equal(t, want, err, perSecond)
			require.Equal(t, want != nil, time.Since(began) == stallTime)
			time.Sleep(time.Hour)
		})
	}
}

func TestSharedWorkEndsSoonAfterTheLastWhoWantedIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var shared flights[int]
		began, ended := time.Now(), make(chan time.Duration, 2)
		for _, wants := range []time.Duration{time.Second, time.Minute} {
			go func() {
				ctx, cancel := context.WithTimeout(t.Context(), wants)
				defer cancel()
				_, _ = shared.share(ctx, "key", func(ctx context.Context) (int, error) {
					<-ctx.Done()
					ended <- time.Since(began)
					return 0, ctx.Err()
				})
			}()
		}
		require.Equal(t, time.Minute+linger, <-ended)
		synctest.Wait()
		require.Empty(t, ended, "it ran once")
		_, err := shared.share(t.Context(), "key", func(context.Context) (int, error) { panic("odd") })
		require.ErrorContains(t, err, "internal error")
	})
}
