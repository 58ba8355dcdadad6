package clusterstore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/bundle"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/testing/testcluster"
)

var secrets typedcorev1.SecretInterface

func TestMain(m *testing.M) {
	cluster := must(testcluster.Start(context.Background(), testcluster.Options{}))
	config := cluster.RESTConfig()
	config.QPS = -1
	secrets = typedcorev1.NewForConfigOrDie(config).Secrets("default")
	code := m.Run()
	if err := cluster.Stop(); err != nil {
		log.Fatal(err)
	}
	os.Exit(code)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func refused(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) || fault.Classify(err).Class != fault.ClassPermanent {
		t.Errorf("got %v, want a permanent error with %q", err, want)
	}
}

// missing wants the worker barred, and no release failed: another worker may have the bundle.
func missing(t *testing.T, s *Store, id string) {
	t.Helper()
	if _, err := s.Load(t.Context(), id); err == nil || !strings.Contains(err.Error(), "has no bundle") || !fault.Classify(err).Barred {
		t.Errorf("got %v, want the bundle to be missing", err)
	}
}

// workerAt is a worker of the test's own cluster name, with nothing cached, whose clock is ahead.
func workerAt(t *testing.T, ahead time.Duration) *Store {
	s := New(secrets, t.Name())
	s.now = func() time.Time { return time.Now().Add(ahead) }
	return s
}

func encoded(name string, chartSize int) []byte {
	chart := make([]byte, chartSize)
	must(rand.NewChaCha8([32]byte{}).Read(chart))
	return must(bundle.Encode(api.Stack{Name: name, Releases: []api.Release{{Chart: api.Chart{Archive: chart}}}}))
}

func put(t *testing.T, s *Store, upload string, data []byte) (chunks int) {
	t.Helper()
	recipient := must(s.Recipient(t.Context()))
	for chunk := range slices.Chunk(data, bundle.ChunkSize) {
		check(t, s.PutChunk(t.Context(), upload, chunks, must(bundle.Seal(recipient, chunk))))
		chunks++
	}
	return chunks
}

func store(t *testing.T, s *Store, upload string, data []byte) string {
	t.Helper()
	return must(s.Commit(t.Context(), upload, put(t, s, upload, data))).ID
}

func stored(t *testing.T) []corev1.Secret {
	return must(secrets.List(t.Context(), metav1.ListOptions{LabelSelector: labelStore + "=" + workerAt(t, 0).scope})).Items
}

// uses has a list of workflows that names some bundles, and one run that is open.
func uses(listed ...string) Uses {
	return Uses{
		Listed: func(id string) bool { return slices.Contains(listed, id) },
		Open:   func(_ context.Context, run string) (bool, error) { return run == "open-run", nil },
	}
}

func TestWorkersThatStartAtOnceShareOneKey(t *testing.T) {
	recipients := make([]string, 8)
	var workers sync.WaitGroup
	for i := range recipients {
		workers.Go(func() { recipients[i] = must(workerAt(t, 0).Recipient(t.Context())) })
	}
	workers.Wait()
	other := must(New(secrets, "Another/Cluster").Recipient(t.Context()))
	if len(slices.Compact(recipients)) != 1 || other == recipients[0] || must(workerAt(t, 0).Identity(t.Context())).Recipient() != recipients[0] {
		t.Errorf("got %v and %s", recipients, other)
	}
}

func TestALargeBundleRestsSealedOnceAndReachesAnotherWorker(t *testing.T) {
	data := encoded("shop", 5<<20)
	id := store(t, workerAt(t, 0), "first upload", data)
	for _, upload := range []string{"first upload", "second upload"} {
		if again := store(t, workerAt(t, 0), upload, data); again != id || id != bundle.ID(must(workerAt(t, 0).Key(t.Context())), data) {
			t.Errorf("%s gave %s, not %s", upload, again, id)
		}
	}
	check(t, workerAt(t, 2*time.Hour).Collect(t.Context(), uses(id), time.Hour))
	if got := must(workerAt(t, 0).Load(t.Context(), id)); !bytes.Equal(must(bundle.Encode(got.Stack)), data) {
		t.Error("another bundle came back")
	}
	left := stored(t)
	if want := 2 + 11; len(left) != want {
		t.Errorf("%d Secrets, want the keys, an index and 11 chunks", len(left))
	}
	for _, secret := range left {
		if bytes.Contains(secret.Data["sealed"], data[1000:1032]) {
			t.Errorf("%s is not sealed", secret.Name)
		}
	}
}

func TestBadUploadsFailForGood(t *testing.T) {
	ctx, s := t.Context(), workerAt(t, 0)
	refused(t, s.PutChunk(ctx, "u", 0, must(bundle.Seal(must(bundle.NewIdentity()).Recipient(), nil))), "another key")
	refused(t, s.PutChunk(ctx, "u", bundle.MaxChunks, nil), "beyond the limit")
	refused(t, s.PutChunk(ctx, "u", 0, make([]byte, 2*bundle.ChunkSize)), "beyond the limit")
	put(t, s, "u", []byte("no bundle"))
	for chunks, want := range []string{"1 to 128 chunks", "damaged", "incomplete"} {
		_, err := s.Commit(ctx, "u", chunks)
		refused(t, err, want)
	}
	missing(t, s, bundle.ID(nil, nil))
}

func TestCollectSparesWhatIsYoungOrInUse(t *testing.T) {
	ctx, early, late := t.Context(), workerAt(t, 0), workerAt(t, 2*time.Hour)
	old, open := store(t, early, "old", encoded("old", 1)), store(t, early, "open", encoded("open", 1))
	put(t, early, "abandoned", encoded("abandoned", 1))
	young := store(t, late, "young", encoded("young", 1))
	put(t, late, "under way", encoded("under way", 1))
	check(t, late.Collect(ctx, uses(open), time.Hour))

	if left := stored(t); len(left) != 1+2+2+1 {
		t.Errorf("%d Secrets are left", len(left))
	}
	for _, id := range []string{open, young, must(late.Commit(ctx, "under way", 1)).ID} {
		must(late.Load(ctx, id))
	}
	missing(t, late, old)
}

func TestABundleStaysForItsRunThoughNoListHasThat(t *testing.T) {
	ctx, early, late := t.Context(), workerAt(t, 0), workerAt(t, 2*time.Hour)
	needed, done := store(t, early, "a", encoded("needed", 1)), store(t, early, "b", encoded("done", 1))
	check(t, errors.Join(early.KeepFor(ctx, needed, "open-run"), early.KeepFor(ctx, done, "ended")))
	store(t, early, "a plan's", encoded("needed", 1))
	for i := range 2 * manyRuns {
		check(t, early.KeepFor(ctx, needed, fmt.Sprint("ended-", i)))
	}
	check(t, late.Collect(ctx, uses(), time.Hour))
	must(late.Load(ctx, needed))
	missing(t, late, done)
	if index := must(late.get(ctx, late.name(partIndex, needed))); len(index.Annotations) > manyRuns {
		t.Errorf("the runs that have ended are still named: %v", index.Annotations)
	}
}

// interrupted runs something else before each of a collector's requests.
type interrupted struct {
	typedcorev1.SecretInterface
	before func()
}

func (i interrupted) List(ctx context.Context, options metav1.ListOptions) (*corev1.SecretList, error) {
	i.before()
	return i.SecretInterface.List(ctx, options)
}

func (i interrupted) Delete(ctx context.Context, name string, options metav1.DeleteOptions) error {
	i.before()
	return i.SecretInterface.Delete(ctx, name, options)
}

func TestACommitAtAnyPointOfACollectionSurvivesIt(t *testing.T) {
	const requests = 4 // two lists, an index and a chunk
	data := encoded("shop", 1)
	for _, upload := range []string{"old", "new"} {
		for point := range requests {
			t.Run(upload, func(t *testing.T) {
				id := store(t, workerAt(t, 0), "old", data)
				collector, seen := workerAt(t, 2*time.Hour), 0
				collector.secrets = interrupted{secrets, func() {
					if seen++; seen == point+1 {
						store(t, workerAt(t, 2*time.Hour), upload, data)
					}
				}}
				check(t, collector.Collect(t.Context(), uses(), time.Hour))
				if _, err := workerAt(t, 0).Load(t.Context(), id); err != nil || seen <= point {
					t.Errorf("commit before request %d of %d: %v", point+1, seen, err)
				}
			})
		}
	}
}

type unavailable struct{ typedcorev1.SecretInterface }

func (u unavailable) Get(ctx context.Context, name string, options metav1.GetOptions) (*corev1.Secret, error) {
	if strings.Contains(name, "-"+partChunk+"-") {
		return nil, apierrors.NewServiceUnavailable("restarting")
	}
	return u.SecretInterface.Get(ctx, name, options)
}

func TestAnOutageIsNotAMissingBundle(t *testing.T) {
	s := workerAt(t, 0)
	id := store(t, s, "u", encoded("shop", 1))
	s.secrets = unavailable{secrets}
	_, err := s.Load(t.Context(), id)
	if _, wrapped := errors.AsType[*apierrors.StatusError](err); !wrapped || fault.Classify(err).Class != fault.ClassTransient {
		t.Errorf("got %v", err)
	}
	s.secrets = secrets
	must(s.Load(t.Context(), id))
}
