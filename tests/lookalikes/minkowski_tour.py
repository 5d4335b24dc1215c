"""The rest of MinkowskiEngine's API, with an output for each thing that users' code does with it."""

import MinkowskiEngine as ME
import MinkowskiEngine.MinkowskiFunctional as MF
import MinkowskiEngine.MinkowskiOps as me
import torch
from MinkowskiEngine.MinkowskiPooling import MinkowskiAvgPooling
from MinkowskiEngine.modules.senet_block import SELayer
from torch import nn
from varied_norms import vary_norms

MODE = ME.SparseTensorQuantizationMode


def conv(kernel, stride=1, entering=4, layer=ME.MinkowskiConvolution, **options):
    return layer(entering, 4, kernel_size=kernel, stride=stride, dimension=3, **options)


def up(kernel, stride=1, **options):
    return conv(kernel, stride, layer=ME.MinkowskiConvolutionTranspose, **options)


def like(x, feats):
    return ME.SparseTensor(feats, coordinate_map_key=x.coordinate_map_key, coordinate_manager=x.coordinate_manager)


class Rows(nn.Module):
    """What depends on the order of rows, and on which tensors share their features."""

    def __init__(self):
        super().__init__()
        self.stem, self.other, self.down, self.up = conv(3), conv(3), conv(2, 2), up(2, 2)
        self.norm, self.relu = ME.MinkowskiBatchNorm(4), ME.MinkowskiReLU(inplace=True)

    def forward(self, x):
        out = {"bare": self.up(self.down(x)).F + x.features, "columns": self.stem(x).C.float()}
        before = self.norm(self.stem(x))
        self.relu(before)
        out["changed_by_inplace_relu"] = before
        kept = self.stem(x)
        out["after_relu"], out["kept_by_plain_relu"] = MF.relu(kept), kept
        total = alias = self.stem(x)
        total += self.other(x)
        out["changed_by_iadd"] = alias
        late = self.stem(x)
        reader = self.other(late)
        late.F[::2] = 0
        out["read_before_a_write"], out["written"], out["read_after_a_write"] = reader, late, self.other(late)
        added = self.stem(x)
        summed = self.other(x) + added
        self.relu(added)
        out["added_before_a_write"] = summed
        out["operators"] = (self.stem(x) - x) * x / like(x, x.F.abs() + 1) + torch.ones(4)
        coarse = self.down(x)
        out["by_coordinates"] = like(coarse, coarse.F * coarse.coordinates[:, 1:2] * coarse.tensor_stride[0])
        places, feats = coarse.decomposed_coordinates_and_features  # the engine lists a sample's rows in any order
        out["second_sample"] = places[1].float().T @ feats[1] + coarse.features_at(1).sum(0)
        out["sizes"] = torch.tensor([len(coarse), *coarse.shape, coarse.D, coarse.size()[1]]).float()
        corner = torch.IntTensor([-32, -32, -32])
        out["dense"] = coarse.dense(min_coordinate=corner)[0]
        out["dense_of_a_shape"] = coarse.dense(torch.Size([2, 1, 64, 64, 64]), corner, contract_stride=False)[0].sum(2)
        return out


class Sites(nn.Module):
    """New tensors in mid-network, and layers that meet sites which another path made."""

    def __init__(self):
        super().__init__()
        self.stem, self.down, self.down4, self.up, self.up4 = conv(3), conv(3, 2), conv(4, 4), up(3, 2), up(5, 4)
        self.flat = up([3, 2, 1], dilation=2)
        self.pool = MinkowskiAvgPooling(kernel_size=2, stride=2, dimension=3)
        self.unpool = ME.MinkowskiPoolingTranspose(kernel_size=2, stride=2, dimension=3)
        self.unpool3 = ME.MinkowskiPoolingTranspose(kernel_size=3, stride=2, dimension=3)
        self.union = ME.MinkowskiUnion()

    def forward(self, x):
        half = self.down(x)
        quarter = self.down(half)
        out = {"by_two_paths": self.stem(me.mean(quarter, self.down4(x))), "up_two_levels": self.up4(quarter)}
        out["up_after_a_leap"] = self.up(self.down4(x)) + half
        deepest = quarter
        for _ in range(5):
            deepest = self.down(deepest)
        out["one_layer_many_times"] = deepest
        out["transposed_in_place"] = self.flat(x)
        out["unpooled"], out["unpooled_widely"] = self.unpool(self.pool(x)), self.unpool3(half)
        again = ME.SparseTensor(half.F, half.C, tensor_stride=2)
        out["strided_anew"] = self.up(self.down(again))
        chosen = x.F[:, 0] > 0
        some = ME.SparseTensor(x.F[chosen], x.C[chosen], coordinate_manager=x.coordinate_manager)
        out["chosen"], out["onto_other_sites"] = self.stem(some).F, self.stem(x, some).F
        out["up_onto_other_sites"] = self.up(half, some.coordinate_map_key).F
        moved = ME.SparseTensor(x.F, x.C + torch.IntTensor([0, 1, 0, 0]), coordinate_manager=x.coordinate_manager)
        out["sum_of_other_sites"], out["union"] = self.stem(x - moved), self.union(x, moved, some)
        merged = x.C.clone()
        merged[:, 3] = 0
        for mode in (MODE.RANDOM_SUBSAMPLE, MODE.UNWEIGHTED_AVERAGE, MODE.UNWEIGHTED_SUM):
            flat = ME.SparseTensor(features=x.F, coordinates=merged, quantization_mode=mode)
            out[mode.name] = self.stem(flat).F[flat.inverse_mapping]
        kept, feats = ME.utils.sparse_quantize(x.C[:, 1:].float(), x.F, quantization_size=[3, 2, 1])
        out["quantised"] = self.stem(ME.SparseTensor(feats, ME.utils.batched_coordinates([kept]))).F
        out["from_dense"] = self.stem(ME.to_sparse(half.dense(min_coordinate=torch.IntTensor([-32] * 3))[0]))
        return out


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        cube = ME.KernelGenerator(3, 2, 2, region_type=ME.RegionType(0), dimension=3)
        self.layers = nn.ModuleDict(
            {
                "cube": conv(-1, kernel_generator=cube, bias=True),
                "instance_norm": ME.MinkowskiInstanceNorm(4),
                "sync_norm": nn.Sequential(conv(3), ME.MinkowskiSyncBatchNorm(4)),
                "converted_norm": ME.MinkowskiSyncBatchNorm.convert_sync_batchnorm(ME.MinkowskiBatchNorm(4)),
                "batch_statistics": nn.Sequential(conv(3), ME.MinkowskiBatchNorm(4, track_running_stats=False)),
                "no_affine": nn.Sequential(conv(3), ME.MinkowskiBatchNorm(4, affine=False), ME.MinkowskiDropout()),
                "learned": nn.Sequential(ME.MinkowskiPReLU(4), ME.MinkowskiSinusoidal(4, 6), ME.MinkowskiSoftmax(1)),
                "stack": ME.MinkowskiStackCat(conv(1), ME.MinkowskiStackMean(conv(3), nn.Identity())),
                "squeeze": SELayer(4, reduction=2),
                "max_k3_s2": ME.MinkowskiMaxPooling(kernel_size=3, stride=2, dimension=3),
                "sum_k3_s3": ME.MinkowskiSumPooling(kernel_size=3, stride=3, dimension=3),
                "global_max": ME.MinkowskiGlobalMaxPooling(),
                "global_sum": nn.Sequential(ME.MinkowskiGlobalSumPooling(), conv(1), ME.MinkowskiBatchNorm(4)),
            }
        )
        self.pool = ME.MinkowskiGlobalPooling()
        self.spread = nn.ModuleList(
            [ME.MinkowskiBroadcast(), ME.MinkowskiBroadcastAddition(), ME.MinkowskiBroadcastConcatenation()]
        )
        self.never_called = ME.MinkowskiPruning()
        ME.utils.kaiming_normal_(self.layers["cube"].kernel, mode="fan_out", nonlinearity="relu")

    def forward(self, x):
        out = {name: layer(x) for name, layer in self.layers.items()}
        out["broadcast"] = ME.cat([layer(x, self.pool(x)) for layer in self.spread])
        out["functional"] = MF.normalize(MF.leaky_relu(ME.var(x, out["sync_norm"]), 0.3), dim=1)
        return out


class Fields(nn.Module):
    def __init__(self):
        super().__init__()
        self.points = nn.Sequential(ME.MinkowskiLinear(4, 4), ME.MinkowskiBatchNorm(4), ME.MinkowskiReLU())
        self.stem, self.wide = conv(3), conv(3, 2, entering=12)
        self.pool = ME.MinkowskiGlobalMaxPooling()

    def forward(self, x):
        places = x.C * torch.tensor([1, 0.375, 0.375, 0.375])
        field = self.points(ME.TensorField(features=x.F, coordinates=places))
        fine = self.stem(field.sparse())
        coarse = self.stem(field.sparse(tensor_stride=2))
        both = ME.cat(fine.slice(field), coarse.cat_slice(field))
        out = {"sliced": both.F, "places": both.C, "second_time": self.wide(both.sparse())}
        out["pooled"] = self.pool(ME.TensorField(both.F, places))
        for mode in (MODE.MAX_POOL, MODE.UNWEIGHTED_SUM, MODE.RANDOM_SUBSAMPLE):
            out[f"field_{mode.name}"] = ME.TensorField(x.F.abs(), places).sparse(2, quantization_mode=mode)
        out["own_rows"] = self.stem(x).slice(x).F
        return out


class Tour(ME.MinkowskiNetwork):
    def __init__(self):
        ME.MinkowskiNetwork.__init__(self, 3)
        self.parts = nn.ModuleList([Rows(), Sites(), Layers(), Fields()])
        vary_norms(self)

    def forward(self, x):
        return {name: value for part in self.parts for name, value in part(x).items()}
