// Command gateway is what the tests of a real node run in a pod, behind TLS: an admission webhook, and a tenant's way to Prometheus.
package main

import (
	"encoding/json"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
)

func main() {
	http.HandleFunc("/admit", admit)
	store := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: os.Getenv("STORE")})
	http.HandleFunc("/prometheus/", func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Scope-OrgID") != "shop" {
			http.Error(w, "no org id", http.StatusUnauthorized)
			return
		}
		http.StripPrefix("/prometheus", store).ServeHTTP(w, r)
	})
	log.Fatal(http.ListenAndServeTLS(":8443", "/tls/tls.crt", "/tls/tls.key", nil))
}

// admit denies an object that has the label "denied".
func admit(w http.ResponseWriter, r *http.Request) {
	var review struct {
		Request struct {
			UID    string
			Object struct {
				Metadata struct{ Labels map[string]string }
			}
		}
	}
	if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	_, denied := review.Request.Object.Metadata.Labels["denied"]
	response := map[string]any{"uid": review.Request.UID, "allowed": !denied, "status": map[string]string{"message": "not this one"}}
	answer := map[string]any{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
	if err := json.NewEncoder(w).Encode(answer); err != nil {
		log.Print(err)
	}
}
