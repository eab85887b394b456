package images

import "fmt"

// Kernel names a kind of kernel that the default image can have.
type Kernel string

const (
	// CloudKernel is Debian's own build for virtual machines.
	CloudKernel Kernel = "cloud"
	// TunedKernel is compiled here, from Debian's source and Firebreak's configuration.
	TunedKernel Kernel = "tuned"
)

// ParseKernel reads the name of a kind of kernel.
func ParseKernel(name string) (Kernel, error) {
	if k := Kernel(name); k == CloudKernel || k == TunedKernel {
		return k, nil
	}
	return "", fmt.Errorf("there is no kernel %q; choose %s or %s", name, CloudKernel, TunedKernel)
}

// StoredKernel is a kernel with what goes with it. Its fields mean what Image's do.
type StoredKernel struct {
	Version string `json:"version"`
	Recipe  Recipe `json:"recipe,omitzero"`
	Kernel  Blob   `json:"kernel"`
	Modules Blob   `json:"modules"`
}

// Recipe says what a tuned kernel was made from. Debian's kernel has none.
type Recipe struct {
	// Source is the version of Debian's source package.
	Source string `json:"source"`
	// Config is a digest of the options and of the script that builds with them.
	Config string `json:"config"`
}

// KernelKind says which kernel boots the image.
func (i Image) KernelKind() Kernel {
	if i.KernelRecipe != (Recipe{}) {
		return TunedKernel
	}
	return CloudKernel
}

// WithKernel returns the default image as it boots with that kind of kernel, and whether it has one.
// One that was built with the tuned kernel has Debian's too, which alone can load the image's modules.
func (i Image) WithKernel(kind Kernel) (Image, bool) {
	if i.KernelKind() != kind {
		i = i.switchedTo(i.SpareKernel)
	}
	return i, i.Kernel.Digest != "" && i.KernelKind() == kind
}

// switchedTo makes the present kernel the spare one.
func (i Image) switchedTo(k StoredKernel) Image {
	i.SpareKernel = i.storedKernel()
	i.setKernel(k)
	return i
}

func (i Image) storedKernel() StoredKernel {
	return StoredKernel{i.KernelVersion, i.KernelRecipe, i.Kernel, i.Modules}
}

func (i *Image) setKernel(k StoredKernel) {
	i.KernelVersion, i.KernelRecipe, i.Kernel, i.Modules = k.Version, k.Recipe, k.Kernel, k.Modules
}

// kept lists what an image's name keeps in the store. The spare kernel is among that, though the image boots without it.
func (i Image) kept() []Blob {
	if i.SpareKernel == (StoredKernel{}) {
		return i.blobs()
	}
	return append(i.blobs(), i.SpareKernel.Kernel, i.SpareKernel.Modules)
}

// intactKernel returns the image's kernel of a kind, if it has one that matches its digests.
func (s Store) intactKernel(image Image, kind Kernel) (StoredKernel, bool) {
	image, ok := image.WithKernel(kind)
	if !ok || s.verify(image.Name, image.Kernel, image.Modules) != nil {
		return StoredKernel{}, false
	}
	return image.storedKernel(), true
}
