"""What a checkpoint seems to be, for the message when it does not fit a workload."""

# A pattern for the end of an entry's name, and what holds such an entry. The first match wins.
KNOWN = {
    r"encoder_blocks\.0\.KPConv\.weights": "KPConv-PyTorch's KP-FCNN (workloads kpfcnn and kpfcnn-s3dis)",
    r"block_ops\.0\.KPConv\.weights": "KPConv-PyTorch's KP-CNN (workload kpcnn)",
    r"encoder_\d\.0\.conv\.alpha_mlp\.0\.weight": (
        "KPConvX (workload kpconvx-l; set `groups`, `blocks` and `widths` as in its parameters.json)"
    ),
    r"encoder_\d\.0\.conv\.kernel_points": (
        "KPConvD (workload kpconvd-l; set `blocks` and `widths` as in its parameters.json)"
    ),
    r"conv1\.0\.conv0\.0\.weight": (
        "PillarNet (workloads pillarnet18 and pillarnet34, with `network: {version: lts}` for its later code)"
    ),
    r"conv6\.0\.0\.weight": "VoxelNeXt (workload voxelnext; set `openpcdet` to its configuration)",
    r"inv_conv4\.0\.weight": "OpenPCDet's Part-A2, for which there is no workload",
    r"backbone_3d\.conv5\.0\.0\.weight": "OpenPCDet's own PillarNet, for which there is no workload",
    r"conv2\.1\.conv1\.weight": "OpenPCDet's CenterPoint backbone (workload centerpoint)",
    r"backbone_3d\.conv4\.2\.0\.weight": (
        "OpenPCDet's SECOND backbone (workload centerpoint; set `openpcdet` to its configuration)"
    ),
    r"extra_conv\.0\.weight": "CenterPoint as its authors save it (workload centerpoint)",
    r"encoder_layer1\.0\.conv1\.weight": "mmdetection3d's CenterPoint (workload centerpoint)",
    r"encoder_layer1\.0\.0\.weight": (
        "mmdetection3d's SECOND (workload centerpoint, with `network: {residual: false, widths: [16, 32, 64, 64]}`)"
    ),
    r"pfn_layers\.0\.linear\.weight": "PointPillars, which has no sparse convolution and no workload",
    r"backbone\.point_transforms\.0\.0\.weight": "mmdetection3d's SPVCNN (workloads spvcnn-w16 and spvcnn-w32)",
    r"backbone\.conv_input\.1\.(net\.0\.kernel|0\.weight)": (
        "mmdetection3d's MinkUNet (workloads minkunet18-w16, minkunet18-w32, minkunet34-w32 and minkunet34v2)"
    ),
    r"stem\.0\.kernel": "SPVNAS's own MinkUNet or SPVCNN; only mmdetection3d's names for those are read",
    r"conv0p1s1\.kernel": "MinkowskiEngine's MinkUNet (workloads minkunet34 and minkunet4d)",
    r"blocks\.0\.0\.eca\.conv\.weight": "MinkLoc3Dv2, for which there is no workload",
    r"conv1x1\.0\.kernel": "MinkLoc3D (workload minkloc3d)",
}
