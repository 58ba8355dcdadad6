package server

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"sync/atomic"

	"go.temporal.io/server/common/log"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"gopkg.in/natefinch/lumberjack.v2"

	"github.com/helmflow/helmflow/api"
)

const maxLogMiB = 2

// errFatal is the outcome of a goroutine that OnWrite has ended.
var errFatal = errors.New("its database is damaged")

// serverLog keeps the server's warnings in a file of bounded size, and the one before it.
type serverLog struct {
	log.Logger
	file *lumberjack.Logger
	// stopping drops the complaints of a server that is being taken apart.
	stopping atomic.Bool
	// damaged is closed once the database is, and this server about to be replaced.
	damaged <-chan struct{}
}

func openLog(path string) (*serverLog, error) {
	l := &serverLog{file: &lumberjack.Logger{Filename: path, MaxSize: maxLogMiB, MaxBackups: 1}}
	encoding := zap.NewProductionEncoderConfig()
	encoding.EncodeTime = zapcore.ISO8601TimeEncoder
	core := zapcore.NewCore(zapcore.NewJSONEncoder(encoding), zapcore.AddSync(l), zapcore.WarnLevel)
	l.Logger = log.NewZapLogger(zap.New(core, zap.WithFatalHook(l), zap.ErrorOutput(zapcore.AddSync(io.Discard))))
	_, err := l.file.Write(nil) // This opens the file.
	return l, err
}

func (l *serverLog) Write(line []byte) (int, error) {
	if l.stopping.Load() {
		return len(line), nil
	}
	return l.file.Write(line)
}

// OnWrite follows a fatal message. Temporal cannot go on after one, and would
// end the process without a word on the terminal. Of a server that is on its
// way out, only the goroutine ends.
func (l *serverLog) OnWrite(entry *zapcore.CheckedEntry, _ []zapcore.Field) {
	select {
	case <-l.damaged:
		runtime.Goexit()
	default:
	}
	if l.stopping.Load() {
		runtime.Goexit()
	}
	l.die(fmt.Sprintf("the embedded Temporal server failed: %s (see %s)", entry.Message, l.file.Filename))
}

func (*serverLog) die(why string) {
	fmt.Fprintln(os.Stderr, "helmflow:", why)
	os.Exit(api.PhaseInterrupted.ExitCode())
}

func (l *serverLog) Close() error { return l.file.Close() }
