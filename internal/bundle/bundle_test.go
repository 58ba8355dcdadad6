package bundle

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"pgregory.net/rapid"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func refused(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) || fault.Classify(err).Class != fault.ClassPermanent || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v, want a permanent error with %q", err, want)
	}
}

func noise(size int) []byte {
	data := make([]byte, size)
	must(rand.NewChaCha8([32]byte{}).Read(data))
	return data
}

func TestAnyStackSurvivesEncodingAndEqualOnesEncodeAlike(t *testing.T) {
	blob := rapid.OneOf(rapid.Just([]byte(nil)), rapid.SliceOfN(rapid.ByteRange(0, 2), 1, 3))
	rapid.Check(t, func(t *rapid.T) {
		stack := api.Stack{Name: rapid.String().Draw(t, "name")}
		for i := range rapid.IntRange(0, 6).Draw(t, "releases") {
			release := api.Release{Name: fmt.Sprint("r", i), Namespace: "n", Labels: rapid.MapOf(rapid.String(), rapid.String()).Draw(t, "labels")}
			release.Chart = api.Chart{Archive: blob.Draw(t, "archive"), Keyring: blob.Draw(t, "keyring")}
			for _, data := range rapid.SliceOfN(blob, 0, 3).Draw(t, "values") {
				release.Values = append(release.Values, api.Values{Data: data})
			}
			stack.Releases = append(stack.Releases, release)
		}
		before := must(json.Marshal(stack))
		encoded := must(Encode(stack))
		b := must(Decode(encoded))
		if !bytes.Equal(before, must(json.Marshal(stack))) || !bytes.Equal(before, must(json.Marshal(b.Stack))) {
			t.Fatalf("%s became %+v and was decoded as %+v", before, stack, b.Stack)
		}
		if !bytes.Equal(encoded, must(Encode(b.Stack))) {
			t.Fatal("an equal stack was encoded differently")
		}
		for _, want := range stack.Releases {
			if got, _ := b.Release(want.ID()); got.Name != want.Name {
				t.Fatalf("%s gave %s", want.ID(), got.ID())
			}
		}
		if _, found := b.Release("n/none"); found {
			t.Fatal("found a release that is not there")
		}
	})
}

func TestThousandsOfReleasesShareOneChart(t *testing.T) {
	chart := noise(5 << 20)
	stack := api.Stack{Releases: []api.Release{{Name: "copy", Chart: api.Chart{Archive: bytes.Clone(chart)}}}}
	for i := range 5000 {
		stack.Releases = append(stack.Releases, api.Release{Name: fmt.Sprint(i), Chart: api.Chart{Archive: chart}})
	}
	encoded := must(Encode(stack))
	releases := must(Decode(encoded)).Stack.Releases
	if len(encoded) > 6<<20 || &releases[0].Chart.Archive[0] != &releases[5000].Chart.Archive[0] {
		t.Errorf("%d bytes, or the chart was copied", len(encoded))
	}
}

func handMade(sections ...string) []byte {
	var body []byte
	for _, section := range sections {
		body = append(binary.AppendUvarint(body, uint64(len(section))), section...)
	}
	return compress([]byte("helmflow bundle\n\x01"), body)
}

func TestFormatOneStaysReadable(t *testing.T) {
	b := must(Decode(handMade(`{"releases":[{"name":"a","namespace":"n","values":[{"data":"AQ=="}]}]}`, "x: 1")))
	if release, _ := b.Release("n/a"); string(release.Values[0].Data) != "x: 1" {
		t.Errorf("got %+v", release)
	}
}

func TestBadBundlesAreRefusedWithoutQuotingThem(t *testing.T) {
	good := handMade(`{"name":"hunter2"}`)
	claiming := func(size uint32) []byte {
		return binary.LittleEndian.AppendUint32(bytes.Clone(good[:len(good)-4]), size)
	}
	bad := map[string][][]byte{
		"damaged": {
			handMade(), handMade(`hunter2`), handMade(`{"releases":[{"values":[{"data":"Ag=="}]}]}`, "x"),
			claiming(maxUnpacked + 1), claiming(1), compress([]byte(magic+"\x01"), []byte{9, 1}),
		},
		"upgrade the workers": {[]byte(magic + "\x02"), handMade(`{"hunter2":1}`)},
		"exceed 64 MiB":       {make([]byte, MaxSize+1)},
		"more than 50000":     {handMade(`{"releases":[` + strings.Repeat("{},", maxReleases) + `{}]}`)},
	}
	for size := range len(good) {
		bad["start the run again"] = append(bad["start the run again"], good[:size])
	}
	for want, inputs := range bad {
		for _, data := range inputs {
			_, err := Decode(data)
			refused(t, err, want)
		}
	}
	_, err := Encode(api.Stack{Releases: []api.Release{{Chart: api.Chart{Archive: make([]byte, maxUnpacked)}}}})
	refused(t, err, "split the stack")
}

func TestIDsDependOnKeyAndContent(t *testing.T) {
	id := ID([]byte("key"), []byte("a"))
	if !idPattern.MatchString(id) || id != ID([]byte("key"), []byte("a")) || id == ID([]byte("other"), []byte("a")) || id == ID([]byte("key"), []byte("b")) {
		t.Errorf("got %s", id)
	}
}

func TestOnlyTheRecipientOpensWhatIsSealed(t *testing.T) {
	identity, stranger := must(NewIdentity()), must(NewIdentity())
	reply := strings.Repeat("hunter2", 10_000)
	sealed := must(SealJSON(identity.Recipient(), reply))
	if got := must(OpenJSON[string](must(ParseIdentity(identity.Secret())), sealed)); got != reply || len(sealed) > 2000 {
		t.Errorf("%d sealed bytes opened to %d", len(sealed), len(got))
	}
	_, err := stranger.Open(sealed)
	refused(t, err, "another key")
	_, err = identity.Open(sealed[:len(sealed)-1])
	refused(t, err, "damaged")
	_, err = identity.Open([]byte("hunter2\n"))
	refused(t, err, "damaged")
	_, err = OpenJSON[int](identity, sealed)
	refused(t, err, "does not fit")
	_, err = Seal("hunter2", nil)
	refused(t, err, "not an age recipient")
	if printed := fmt.Sprintf("%v %+v", identity, identity); strings.Contains(printed, identity.Secret()) {
		t.Error("printing shows the private key")
	}
}

func TestManyLoadsFetchOnceEvenIfTheFirstGivesUp(t *testing.T) {
	var fetches atomic.Int32
	impatient, giveUp := context.WithCancel(t.Context())
	proceed := make(chan struct{})
	cache := NewCache(func(ctx context.Context, _ string) ([]byte, error) {
		fetches.Add(1)
		giveUp()
		<-proceed
		return handMade(`{}`), ctx.Err()
	})
	id := ID(nil, nil)
	if _, err := cache.Load(impatient, id); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	var loads sync.WaitGroup
	for range 5000 {
		loads.Go(func() { must(cache.Load(t.Context(), id)) })
	}
	close(proceed)
	loads.Wait()
	if fetches.Load() != 1 {
		t.Errorf("%d fetches", fetches.Load())
	}
	for i := range 2 * cacheEntries {
		must(cache.Load(t.Context(), ID(nil, []byte{byte(i)})))
		must(cache.Load(t.Context(), id))
	}
	if fetches.Load() != 1+2*cacheEntries || cache.recent.Len() != cacheEntries {
		t.Errorf("%d fetches, %d entries", fetches.Load(), cache.recent.Len())
	}
}

func TestADirStoreReturnsOnlyWhatWasPut(t *testing.T) {
	dir, key, encoded := t.TempDir()+"/bundles", []byte("key"), must(Encode(api.Stack{Name: "shop"}))
	store := NewDirStore(dir, key)
	for _, id := range []string{ID(key, encoded), "../key", ""} {
		_, err := store.Load(t.Context(), id)
		if treatment := fault.Classify(err); !treatment.Barred || treatment.Cause != fault.CauseWorker {
			t.Errorf("%v is %+v", err, treatment)
		}
	}
	id := must(store.Put(t.Context(), encoded)).ID
	if again := must(store.Put(t.Context(), encoded)).ID; again != id || must(store.Load(t.Context(), id)).Stack.Name != "shop" {
		t.Errorf("got %s and %s", id, again)
	}
	if err := os.WriteFile(store.path(id), handMade(`{}`), 0o600); err != nil {
		t.Fatal(err)
	}
	_, err := NewDirStore(dir, key).Load(t.Context(), id)
	refused(t, err, "damaged")
}

func TestANewTokenMakesANewBundleButTheSameWork(t *testing.T) {
	stored := func(url, token string) Stored {
		return must(Identify([]byte("key"), must(Encode(api.Stack{Repositories: []api.Repository{{URL: url, Access: api.Access{Token: token}}}}))))
	}
	first, retried, other, open := stored("a", "one"), stored("a", "two"), stored("b", "one"), stored("a", "")
	if first.ID == retried.ID || first.Work != retried.Work || first.Work == other.Work || open != (Stored{ID: first.Work}) {
		t.Errorf("got %v, %v, %v and %v", first, retried, other, open)
	}
}
