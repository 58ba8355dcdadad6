package render

import (
	"bufio"
	"bytes"
	"encoding/gob"
	"io"
	"log"
	"net/http"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/redact"
)

// A child never reaches main, so any program that links this package, a test
// binary too, can serve as its own renderer.
func init() {
	if os.Getenv(childVariable) == "" {
		return
	}
	signal.Ignore(os.Interrupt)
	log.SetOutput(io.Discard) // Helm's warnings quote values.
	debug.SetMaxStack(maxStackBytes)
	debug.SetGCPercent(200)
	runtime.GOMAXPROCS(2) // One for the template, one for its watchdog.
	volunteerForOOM()

	p := &parent{out: gob.NewEncoder(os.Stdout), inbox: make(chan toChild)}
	os.Stdout = os.Stderr
	go p.serve()
	// Reading goes on during a render, so that an orphan ends at once.
	in := gob.NewDecoder(bufio.NewReader(os.Stdin))
	for {
		var message toChild
		if in.Decode(&message) != nil {
			os.Exit(0)
		}
		p.inbox <- message
	}
}

// volunteerForOOM asks Linux to pick this process before the worker when
// memory runs out. Elsewhere the file does not exist.
func volunteerForOOM() {
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("1000"), 0)
}

// parent is a child's view of the worker.
type parent struct {
	out   *gob.Encoder
	inbox chan toChild
}

func (p *parent) serve() {
	p.send(fromChild{Kind: kindReady})
	var pieces [][]byte
	for message := range p.inbox {
		if message.Job == nil {
			pieces = append(pieces, message.Piece)
			continue
		}
		p.send(p.run(message.Job, pieces))
		if pieces = nil; memoryInUse() > message.Job.Limits.Memory/8 {
			debug.FreeOSMemory()
		}
	}
}

func (p *parent) run(j *job, pieces [][]byte) fromChild {
	defer watch(j.Limits)()
	var result []byte
	var warnings []string
	var err error
	if j.Task == taskRender {
		result, warnings, err = renderRelease(j, p)
	} else {
		result, err = parse(j, pieces)
	}
	if err != nil {
		return fromChild{Kind: kindFailed, Body: []byte(err.Error()), Treatment: fault.Classify(err), Warnings: warnings}
	}
	return fromChild{Kind: kindDone, Body: result, Warnings: warnings}
}

func (p *parent) send(message fromChild) {
	if p.out.Encode(message) != nil {
		os.Exit(0)
	}
}

func (p *parent) ask(kind messageKind, body []byte) (answer, error) {
	if len(body) > maxMessageBytes {
		return answer{}, errTooLarge
	}
	p.send(fromChild{Kind: kind, Body: body})
	reply := (<-p.inbox).Answer
	if reply.Refused {
		return answer{}, redact.Errorf("the worker has no answer")
	}
	return reply, nil
}

var errTooLarge = redact.Errorf("the rendered release is larger than the limit of %d MiB", maxMessageBytes>>20)

// RoundTrip sends a lookup through the worker.
func (p *parent) RoundTrip(request *http.Request) (*http.Response, error) {
	reply, err := p.ask(kindLookup, []byte(request.URL.RequestURI()))
	if err != nil {
		return nil, err
	}
	return &http.Response{
		StatusCode: reply.Status,
		Header:     http.Header{"Content-Type": {"application/json"}},
		Body:       io.NopCloser(bytes.NewReader(reply.Body)),
		Request:    request,
	}, nil
}

// watch ends the process when the render passes a limit.
func watch(l limits) (stop func()) {
	debug.SetMemoryLimit(int64(l.Memory / 4 * 3)) // Garbage must not count.
	deadline := cpuTime() + l.CPU
	done := make(chan struct{})
	go func() {
		ticker := time.NewTicker(20 * time.Millisecond)
		defer ticker.Stop()
		for {
			select {
			case <-done:
				return
			case <-ticker.C:
			}
			if memoryInUse() > l.Memory {
				os.Exit(exitMemory)
			}
			if cpuTime() > deadline {
				os.Exit(exitCPU)
			}
		}
	}()
	return func() { close(done) }
}

func memoryInUse() uint64 {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return samples[0].Value.Uint64() - samples[1].Value.Uint64()
}
