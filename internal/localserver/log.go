package localserver

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"sync"
	"sync/atomic"

	"go.temporal.io/server/common/log"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/helmflow/helmflow/api"
)

const maxLogSize = 2 << 20

// serverLog keeps the server's warnings in a file of bounded size, and the one before it.
type serverLog struct {
	log.Logger
	path string
	// stopping drops the complaints of a server that is being taken apart.
	stopping atomic.Bool

	mu   sync.Mutex
	file *os.File
	size int64
}

func openLog(path string) (*serverLog, error) {
	l := &serverLog{path: path}
	if err := l.open(); err != nil {
		return nil, err
	}
	encoding := zap.NewProductionEncoderConfig()
	encoding.EncodeTime = zapcore.ISO8601TimeEncoder
	core := zapcore.NewCore(zapcore.NewJSONEncoder(encoding), zapcore.AddSync(l), zapcore.WarnLevel)
	l.Logger = log.NewZapLogger(zap.New(core, zap.WithFatalHook(l), zap.ErrorOutput(zapcore.AddSync(io.Discard))))
	return l, nil
}

func (l *serverLog) open() (err error) {
	if l.file, err = os.OpenFile(l.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600); err != nil {
		return err
	}
	l.size, err = l.file.Seek(0, io.SeekEnd)
	return err
}

func (l *serverLog) Write(line []byte) (int, error) {
	if l.stopping.Load() {
		return len(line), nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.size+int64(len(line)) > maxLogSize {
		if err := errors.Join(l.file.Close(), os.Rename(l.path, l.path+".1"), l.open()); err != nil {
			return 0, err
		}
	}
	l.size += int64(len(line))
	return l.file.Write(line)
}

// OnWrite follows a fatal message. Temporal cannot go on after one, and would
// end the process without a word on the terminal.
func (l *serverLog) OnWrite(entry *zapcore.CheckedEntry, _ []zapcore.Field) {
	if l.stopping.Load() {
		runtime.Goexit()
	}
	fmt.Fprintf(os.Stderr, "helmflow: the embedded Temporal server failed: %s (see %s)\n", entry.Message, l.path)
	os.Exit(api.PhaseInterrupted.ExitCode())
}

func (l *serverLog) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.file.Close()
}
