package testtemporal

import (
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"text/template"
)

var (
	//go:embed server.yaml.tmpl
	staticConfig string
	//go:embed dynamic.yaml
	dynamicConfig string
)

func (s *Server) configure() error {
	if err := os.MkdirAll(s.options.Dir, 0o700); err != nil {
		return err
	}
	ports, err := freePorts(8)
	if err != nil {
		return err
	}
	s.Address = fmt.Sprint("127.0.0.1:", ports[0])
	dynamic := dynamicConfig
	if s.options.QuickTimers {
		dynamic += "history.timerProcessorMaxTimeShift: [{value: 10ms}]\n"
	}
	var config bytes.Buffer
	return errors.Join(
		template.Must(template.New("").Parse(staticConfig)).Execute(&config, struct {
			Ports       []int
			TLS, Mutual bool
			Postgres    string
		}{ports, s.options.Security >= TLS, s.options.Security == MutualTLS, s.options.Postgres}),
		os.WriteFile(s.path("server.yaml"), config.Bytes(), 0o600),
		os.WriteFile(s.path("dynamic.yaml"), []byte(dynamic), 0o600),
		s.writeCertificates(),
	)
}

// freePorts picks ports below the range that the kernel hands out, so that
// nothing takes one while the server is down.
func freePorts(count int) (ports []int, err error) {
	for range 1000 {
		port := 10000 + rand.IntN(22000)
		listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
		if err != nil {
			continue
		}
		defer func() { _ = listener.Close() }() // Held, so that no port is picked twice.
		if ports = append(ports, port); len(ports) == count {
			return ports, nil
		}
	}
	return nil, errors.New("too few ports are free on 127.0.0.1")
}
