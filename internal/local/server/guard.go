package server

import (
	"crypto/subtle"
	stdlog "log"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"go.temporal.io/server/common/primitives"
	"google.golang.org/grpc"
)

// serveUI serves the Web UI, which is built when it is first asked for.
func serveUI(n *network, log *serverLog) *http.Server {
	build := sync.OnceValues(func() (http.Handler, error) {
		return newUI(n.config.UIPrefix, n.dial(primitives.FrontendService, grpc.WithChainUnaryInterceptor(answerForFinished)), log)
	})
	lazy := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ui, err := build()
		if err != nil {
			http.Error(w, "the Web UI cannot start: "+err.Error(), http.StatusInternalServerError)
			return
		}
		ui.ServeHTTP(w, r)
	})
	server := &http.Server{Handler: guard(n.config.UIPrefix, lazy), ReadHeaderTimeout: 10 * time.Second, ErrorLog: stdlog.New(log, "", stdlog.LstdFlags)}
	go func() { _ = server.Serve(n.config.UI) }() // It returns when the host stops.
	return server
}

// guard admits only who knows the secret prefix. A cookie would not do: browsers
// send cookies to every port of a host, and so to other users' servers.
func guard(prefix string, next http.Handler) http.Handler {
	next = http.NewCrossOriginProtection().Handler(http.StripPrefix(prefix, next))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Referrer-Policy", "no-referrer")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("Content-Security-Policy", "default-src 'none'; frame-ancestors 'none'")
		secret, _, deeper := strings.Cut(strings.TrimPrefix(r.URL.EscapedPath(), "/"), "/")
		switch {
		case !loopbackName(r.Host):
			http.Error(w, "The Web UI answers only as 127.0.0.1 or localhost.", http.StatusForbidden)
		case subtle.ConstantTimeCompare([]byte("/"+secret), []byte(prefix)) != 1:
			http.Error(w, "This link is incomplete or out of date. Run 'helmflow ui' for the current one.", http.StatusNotFound)
		case !deeper:
			http.Redirect(w, r, prefix+"/", http.StatusFound)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// loopbackName keeps out pages whose own name has been made to resolve to this
// machine. Any port will do, for the sake of forwarded ones.
func loopbackName(host string) bool {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	return host == "127.0.0.1" || host == "::1" || strings.EqualFold(host, "localhost")
}
