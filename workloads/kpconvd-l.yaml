extends: kpconvx-l
title: KPConvD-L, for S3DIS
network: {groups: null}
